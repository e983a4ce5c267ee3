"""View that compares out-of-bag (OOB) scores with cross-validated (CV) scores."""

import pandas as pd
lazy import altair as alt

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.oob import (
    HEAVY_WEIGHT_RATIO,
    OobAgreement,
    OobAnswer,
    OobVerdict,
    compute_heavy_weight_fraction,
)
from diagnostics.checks.too_few_trees import build_more_trees_remedy
from diagnostics.config.settings import format_model_with_article
from diagnostics.formatting import capitalize_first, format_count, format_number, format_percent
from diagnostics.metrics import METRICS
from diagnostics.models.model import Capability
from diagnostics.views import charts
from diagnostics.views.charts import FOREGROUND_COLOR, MODEL_COLORS, build_number_axis
from diagnostics.views.models import format_metric_title
from diagnostics.views.view import (
    CI_HIGH_HEADING,
    CI_LOW_HEADING,
    Chart,
    DisplayTable,
    View,
    filter_messages,
    format_model_name,
)

_CAPTION = (
    "Each tree is trained on a bootstrap sample: rows drawn at random with repeats, which leaves about a third of them "
    "out of bag."
)
_ENOUGH_TREES_CAPTION = "From the dashed line on, both scores stay close to their values with all the trees."
_METHOD_NOTES = (
    "OOB and CV agree when their gap is inside the grey band. That is the metric's margin, or the CV score's own 95% "
    "interval if that is wider, up to five margins. Where duplicates, groups or order can inflate OOB, it may lead by "
    "one margin at most. A row that no tree left out is never scored.",
    "OOB and shuffled CV are fooled by the same things, such as leaks, repeated subjects and drift, so their "
    "agreement alone proves nothing. The Findings page looks for those.",
)


_MAX_CLOSE_GAP_IN_MARGINS = 2  # a judgement: a wider gap agrees only because the CV score is imprecise
_OOB_ANSWER_LABELS = {OobAnswer.AGREES: "agree", OobAnswer.DISAGREES: "disagree", OobAnswer.INCONCLUSIVE: "cannot tell"}


def _format_oob_headline(verdict: OobVerdict, result: OobAgreement, has_heavy_rows: bool) -> str:
    """Return a headline on whether a model's OOB score agrees with its CV score, and on how many trees suffice."""
    comparison, advice = _compare_oob_with_cv(verdict, result.metric, has_heavy_rows)
    if verdict.model != result.audited_model_name:  # neither of this model's scores is the one to quote
        return (
            f"{capitalize_first(format_model_with_article(result.audited_model_name))} has no OOB score. {comparison}"
        )
    return f"{comparison} {advice}; {_format_tree_count_advice(verdict)}."


def _format_tree_count_advice(verdict: OobVerdict) -> str:
    """Return a clause on how many trees to use. It calls a count enough only if the chart marks it."""
    if not verdict.enough_trees:
        return f"more than {format_count(verdict.tree_count, 'tree')} are needed"
    if not _has_plateau(verdict):
        return f"use no fewer than these {format_count(verdict.tree_count, 'tree')}"
    advice = f"{format_count(verdict.enough_trees, 'tree is', 'trees are')} enough"
    return advice if verdict.answer == OobAnswer.AGREES else f"{advice} for that"


def _compare_oob_with_cv(verdict: OobVerdict, metric: str, has_heavy_rows: bool) -> tuple[str, str]:
    """Return a sentence that compares a model's two scores, and a clause on which of them to quote."""
    scores = f"{METRICS[metric].label} {format_number(verdict.oob)} against {format_number(verdict.cv)}"
    subject = f"For {format_model_with_article(verdict.model)}, the out-of-bag (OOB) score"
    if verdict.answer == OobAnswer.AGREES:
        is_close = abs(verdict.difference.difference) <= _MAX_CLOSE_GAP_IN_MARGINS * verdict.difference.margin
        advice = "Quote either" if is_close else "Chance allows that gap, so quote CV"
        if has_heavy_rows:
            advice = "Heavy rows are seldom out of bag, so quote CV"
        return f"{subject} {'' if is_close else 'roughly '}agrees with cross-validation (CV): {scores}.", advice
    if verdict.answer == OobAnswer.DISAGREES:
        return f"{subject} disagrees with cross-validation (CV), {scores}, because {verdict.cause}.", "Quote CV"
    cause = "because heavy rows are seldom out of bag" if has_heavy_rows else "by chance"
    return f"{subject} is some way from cross-validation (CV), {scores}, perhaps {cause}.", "Quote CV"


def _describe_heavy_rows(context: AnalysisContext) -> str:
    """Return a note on how unequal weights affect the OOB score, or "" if they do not."""
    if not (weight_fraction := compute_heavy_weight_fraction(context)):
        return ""
    return (
        f"Each bootstrap draws rows by weight, so heavy rows are seldom out of bag. Rows of over {HEAVY_WEIGHT_RATIO} "
        f"times the mean weight hold {format_percent(weight_fraction)} of the total, and few trees or none judge them. "
        "That makes OOB less reliable than CV, and says nothing against the model."
    )


def build_oob_view(result: OobAgreement, context: AnalysisContext) -> View:
    """Build the view of each model's OOB and CV scores, with the audited model first."""
    verdicts = sorted(result.verdicts, key=lambda verdict: verdict.model != result.audited_model_name)
    models = [verdict.model for verdict in verdicts]
    table = pd.DataFrame(
        {
            "Model": format_model_name(verdict.model),
            "OOB": verdict.oob,
            "CV": verdict.cv,
            "Difference": verdict.difference.difference,
            CI_LOW_HEADING: verdict.difference.low,
            CI_HIGH_HEADING: verdict.difference.high,
            "Answer": _OOB_ANSWER_LABELS[verdict.answer],
            "Trees that are enough": str(verdict.enough_trees or "more needed"),
            "OOB trees per row": verdict.mean_vote_count,
            "Rows with no OOB tree": verdict.rows_without_votes,
        }
        for verdict in verdicts
    )
    headline = _format_oob_headline(verdicts[0], result, compute_heavy_weight_fraction(context) > 0)
    is_audited_built_in = models[0] == result.audited_model_name and context.has_capability(Capability.BUILT_IN)
    should_add_trees = is_audited_built_in and not verdicts[0].enough_trees
    return View(
        title="OOB vs CV",
        headline=headline,
        chart_builder=lambda: [
            [_build_tree_count_chart(result, verdict) for verdict in verdicts],
            [_build_difference_chart(result, verdicts), _build_vote_histogram(result, verdicts[0].model)],
        ],
        action=build_more_trees_remedy(verdicts[0].tree_count) if should_add_trees else None,
        tables=(DisplayTable("OOB beside CV", table),),
        notes=filter_messages(
            result.caveat,
            _describe_heavy_rows(context),
            "extra-trees" not in models
            and "Extra-Trees has no bootstrap by default, so it has no OOB score until you switch that on "
            "(--extra-trees-bootstrap).",
            *(
                f"{capitalize_first(format_model_with_article(verdict.model))}: "
                f"{format_count(verdict.rows_without_votes, 'row')} had no OOB tree, and went unscored."
                for verdict in verdicts
                if verdict.rows_without_votes
            ),
        ),
        captions=filter_messages(_CAPTION, any(map(_has_plateau, verdicts)) and _ENOUGH_TREES_CAPTION),
        method_notes=_METHOD_NOTES,
    )


def _has_plateau(verdict: OobVerdict) -> bool:
    """Return whether both scores settle before the last tree count. At that count, OOB may still be rising."""
    return bool(verdict.enough_trees and verdict.enough_trees < verdict.tree_count)


def _build_tree_count_chart(result: OobAgreement, verdict: OobVerdict) -> Chart:
    """Chart one model's OOB and CV scores against the number of trees."""
    curve = result.by_trees[result.by_trees["model"] == verdict.model]
    oob = pd.DataFrame({"x": curve["trees"], "y": curve["oob"], "series": "OOB"})
    cv = oob.assign(y=curve["cv"], low=curve["cv_low"], high=curve["cv_high"], series="CV")
    x = build_number_axis(alt.X, "x", "Trees", "d", type="log", nice=False)
    y = build_number_axis(alt.Y, "y", format_metric_title(result.metric))
    builder = charts.plot_lines(
        pd.concat([oob, cv]), {"OOB": FOREGROUND_COLOR, "CV": MODEL_COLORS[verdict.model]}, x, y
    )
    if _has_plateau(verdict):
        builder.add_reference_line("x", verdict.enough_trees or 0, "enough")
    return builder.build_chart(format_model_name(verdict.model), 220)


def _build_difference_chart(result: OobAgreement, verdicts: list[OobVerdict]) -> Chart:
    """Chart each model's OOB score minus its CV score, with the agreement margin."""
    points = pd.DataFrame(
        {
            "label": format_model_name(verdict.model),
            "colour": MODEL_COLORS[verdict.model],
            "value": verdict.difference.difference,
            "low": verdict.difference.low,
            "high": verdict.difference.high,
        }
        for verdict in verdicts
    )
    builder, _ = charts.plot_by_label(points, f"Difference in {METRICS[result.metric].label}")
    bands = [
        (format_model_name(verdict.model), *verdict.agreement_range) for verdict in verdicts if verdict.agreement_range
    ]
    if bands:
        builder.add_row_bands(pd.DataFrame(bands, columns=["label", "low", "high"]), points["label"])
    title = "The gap, OOB minus CV" + ("; inside the grey, they agree" if bands else "")
    return builder.add_reference_line("x", 0).build_chart(title, 140)


def _build_vote_histogram(result: OobAgreement, model: str) -> Chart:
    """Chart the distribution, over rows, of the number of trees for which the row is out of bag."""
    votes = result.votes[result.votes["model"] == model]
    bars = pd.DataFrame(
        {"low": votes["votes"] - 0.5, "high": votes["votes"] + 0.5, "rows": votes["rows"], "series": "Rows"}
    )
    x = build_number_axis(alt.X, "low", "Trees that left the row out")
    y = build_number_axis(alt.Y, "rows", "Rows", zero=True)
    return charts.plot_histogram(bars, {"Rows": MODEL_COLORS[model]}, x, y).build_chart(
        f"How many trees of {format_model_with_article(model)} score each row", 140
    )
