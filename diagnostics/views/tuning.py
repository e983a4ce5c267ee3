"""View of the grid search over max_features and min_samples_leaf."""

import numpy as np
import pandas as pd

from diagnostics.analyses.tuning import TuningResult
from diagnostics.config.settings import Remedy
from diagnostics.formatting import format_number
from diagnostics.metrics import METRICS
from diagnostics.views import charts
from diagnostics.views.charts import MODEL_COLORS
from diagnostics.views.view import CI_HEADINGS, COMPARISON_OUTCOME_LABELS, Chart, View, build_display_table


def format_grid_candidate(candidate: pd.Series) -> str:
    return f"max_features {candidate['max_features']}, min_samples_leaf {candidate['min_samples_leaf']}"


def _recommend_hyperparameters(result: TuningResult) -> tuple[str, Remedy | None]:
    """Return a headline on whether to adopt the best grid candidate, and the remedy to apply, if any."""
    label, confirmation = METRICS[result.metric].label, result.confirmation
    best = format_grid_candidate(result.cells.iloc[result.best])
    if advice := result.pending_depth_advice:
        gain = f"that takes {label} from {format_number(advice.before)} to {format_number(advice.after)}"
        return f"First {advice.label.lower()}, as Overfitting advises: {gain}. Then tune.", advice.remedy
    if not confirmation:
        return f"The best candidate is {best}. No gain was confirmed by cross-validation, so claim none.", None
    before, after = format_number(confirmation.before), format_number(confirmation.after)
    if result.best == result.current_candidate_index:
        return f"Keep the current settings, with cross-validated {label} {before}: nothing tried beats them.", None
    scores = f"takes the cross-validated {label} from {before} to {after}"
    if confirmation.is_improvement:
        return f"Tuning helps: {best} {scores}. Adopt it.", Remedy(f"Adopt {best}", result.settings_of(result.best))
    opening = "Keep the current settings: tuning gains nothing clear."
    if result.oob_skip_reason:
        return f"{opening} The best candidate, {best}, {scores}.", None
    return f"{opening} The chart's best by out-of-bag score is {best}, but a check of it {scores}.", None


def build_tuning_view(result: TuningResult) -> View:
    """Build the view of every grid candidate's score, with a recommendation."""
    candidates, metric = result.cells, METRICS[result.metric]
    headline, action = _recommend_hyperparameters(result)
    headings = {
        "max_features": "max_features",
        "min_samples_leaf": "min_samples_leaf",
        "score": "Score",
        "nodes": "Nodes",
        "difference": "Gap to the best",
        **CI_HEADINGS,
        "outcome": "Against the best",
    }
    ranked = candidates.sort_values("score", ascending=metric.sign < 0).round({"nodes": 0})
    ranked["outcome"] = ranked["outcome"].map(COMPARISON_OUTCOME_LABELS)
    score_source = (
        f"cross-validated: OOB would not serve for these rows, because {result.oob_skip_reason}"
        if result.oob_skip_reason
        else "out-of-bag: each row is predicted by the trees that were not trained on it. That is quick, "
        "but it differs from the cross-validated score that the audit quotes, which decides"
    )
    return View(
        title="Tuning",
        headline=headline,
        action=action,
        chart_builder=lambda: [[_build_grid_heatmap(result)]],
        tables=(build_display_table("Every candidate", ranked, headings),),
        captions=(
            "★ is the best candidate, and ✓ marks any that tie with it. max_features is how many columns each split "
            "may try, and min_samples_leaf is the fewest rows at the end of a branch.",
        ),
        notes=(f"The candidates' scores are {score_source}.",),
        method_notes=(
            "Each candidate is the audited model with those two settings. It ties when its paired interval against "
            "the best lies inside the margin; among ties, prefer the one with the fewest nodes.",
            "The best of many candidates is partly luck, so its score is slightly optimistic.",
        ),
    )


def _build_grid_heatmap(result: TuningResult) -> Chart:
    """Chart the grid candidates' scores, marking the best, its ties, and the current and default settings."""
    candidates = result.cells
    scores = candidates["score"].map(format_number)
    rank_symbols = np.select([candidates["best"], candidates["ties"]], [" ★", " ✓"], "")
    annotations = np.select(
        [candidates.index == result.current_candidate_index, candidates["default"]], ["\ncurrent", "\ndefault"], ""
    )
    labels = scores + rank_symbols + annotations
    grid = pd.DataFrame(
        {
            "column": candidates["max_features"].astype(str),
            "row": candidates["min_samples_leaf"].astype(str),
            "strength": (METRICS[result.metric].sign * candidates["score"]).rank(pct=True),
            "label": labels,
            "name": [
                f"{format_grid_candidate(candidate)}: {candidate['nodes']:,.0f} nodes"
                for _, candidate in candidates.iterrows()
            ],
        }
    )
    builder = charts.plot_heatmap(grid, "max_features", "min_samples_leaf", MODEL_COLORS[result.model])
    basis = "Cross-validated" if result.oob_skip_reason else "Out-of-bag (OOB)"
    return builder.build_chart(f"{basis} {METRICS[result.metric].label} of each candidate", 56 * grid["row"].nunique())
