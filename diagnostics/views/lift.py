"""View of a regression's lift: actual against predicted values by decile of the prediction."""

import math

import pandas as pd
lazy import altair as alt

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.lift import Lift
from diagnostics.formatting import format_number, format_percent, quote_name
from diagnostics.metrics import DEVIANCE_EXPLAINED, METRICS
from diagnostics.views import charts
from diagnostics.views.residuals import describe_rate_unit, describe_weighting
from diagnostics.views.view import CI_HEADINGS, Chart, KeyMetric, View, build_display_table, filter_messages

_HEADINGS = {"decile": "Decile", "predicted": "Predicted", "actual": "Actual", **CI_HEADINGS}
_GINI_DEFINITION = (
    "The normalized Gini is the area between the Lorenz curve and the diagonal with the rows ordered by prediction, "
    "divided by that area with the rows ordered by the target itself. It is 0 for a random order and 1 for a perfect "
    "one, and adding a constant to the target does not change it."
)


def build_lift_view(result: Lift, context: AnalysisContext) -> View:
    """Build the view of the lift on the held-out rows, and on the test set once that is evaluated."""
    lifts = {"Held-out rows": result, **({"Test set": result.test} if result.test else {})}
    return View(
        title="Lift",
        headline=" ".join(filter_messages(_describe_extreme_deciles(result, context), _describe_deviance(result))),
        chart_builder=lambda: [[_build_lift_chart(lift, name, context) for name, lift in lifts.items()]],
        tables=tuple(
            build_display_table(f"{name} by decile of the prediction", lift.deciles, _HEADINGS)
            for name, lift in lifts.items()
        ),
        key_metrics=_list_key_metrics(result, context),
        holdout_summary=_describe_test_lift(result.test) if result.test else "",
        notes=filter_messages(describe_weighting(context.settings)),
        method_notes=filter_messages(
            f"Rows are sorted by their prediction and split into ten deciles of equal {_get_decile_measure(context)}. "
            "A steep line separates the rows well. Where the predicted line leaves the 95% interval of the actual "
            "mean, the model is biased.",
            _GINI_DEFINITION,
            result.lorenz_gini is not None
            and f"Without that division, as twice the area, the Gini is {format_number(result.lorenz_gini)}.",
        ),
    )


def _get_decile_measure(context: AnalysisContext) -> str:
    """Return the name of the quantity that is equal in every decile."""
    if context.settings.exposure:
        return "exposure"
    return "weight" if context.settings.weight else "size"


def _describe_extreme_deciles(result: Lift, context: AnalysisContext) -> str:
    lowest, highest = result.deciles["actual"].iloc[[0, -1]]
    subject = describe_rate_unit(context.settings) or quote_name(context.settings.target)
    has_ratio = result.lorenz_gini is not None and 0 < lowest < highest / 1.1
    ratio = f", {highest / lowest:,.1f} times the" if has_ratio else ", against"
    return (
        f"{subject} averages {format_number(highest)} in the tenth with the highest predictions{ratio} "
        f"{format_number(lowest)} in the lowest."
    )


def _describe_deviance(result: Lift) -> str:
    """Return a sentence on the fraction of the constant's deviance that is removed, or "" if no deviance applies."""
    if math.isnan(removed := result.scores.get(DEVIANCE_EXPLAINED, math.nan)):
        return ""
    if removed <= 0:
        return "The model removes none of a constant prediction's deviance."
    return f"The model removes {format_percent(removed)} of a constant prediction's deviance."


def _describe_test_lift(test: Lift) -> str:
    gini = f"On the test rows, the normalized Gini is {format_number(test.gini)} ({_format_gini_interval(test)})."
    return f"{gini} {_describe_deviance(test)}".strip()


def _format_gini_interval(result: Lift) -> str:
    return " to ".join(map(format_number, result.gini_interval))


def _list_key_metrics(result: Lift, context: AnalysisContext) -> tuple[KeyMetric, ...]:
    gini = KeyMetric("Normalized Gini", format_number(result.gini), _format_gini_interval(result))
    if DEVIANCE_EXPLAINED not in result.scores:
        return (gini,)
    name, removed = context.task.default_metric, format_percent(result.scores[DEVIANCE_EXPLAINED])
    return (
        KeyMetric(METRICS[name].label, format_number(result.scores[name]), "all held-out rows pooled"),
        KeyMetric("Deviance removed", removed, "of a constant prediction's"),
        gini,
    )


def _build_lift_chart(result: Lift, rows_label: str, context: AnalysisContext) -> Chart:
    """Chart the mean actual value, with its 95% interval, and the mean prediction of each decile."""
    deciles, settings = result.deciles.rename(columns={"decile": "x"}), context.settings
    actual = deciles[["x", "low", "high"]].assign(y=deciles["actual"], series="Actual")
    predicted = deciles[["x"]].assign(y=deciles["predicted"], series="Predicted")
    colors = {"Actual": charts.FOREGROUND_COLOR, "Predicted": charts.MODEL_COLORS[context.audited_model_name]}
    x = charts.build_number_axis(alt.X, "x", "Decile of the prediction", "d", domain=[1, 10], nice=False, padding=12)
    y = charts.build_number_axis(alt.Y, "y", describe_rate_unit(settings) or settings.target)
    builder = charts.plot_lines(pd.concat([actual, predicted]), colors, x, y).add_reference_line("y", result.mean)
    return builder.build_chart(f"{rows_label}: actual and predicted, with the mean dashed")
