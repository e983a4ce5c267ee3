"""The score in each period of a time split."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.challengers.scores import get_challenger_outputs
from diagnostics.analyses.changes.weighting import select_comparison_metric
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions, predict_test_set
from diagnostics.analyses.score_estimates import get_audited_task, run_bootstrap
from diagnostics.data.encoding import format_value
from diagnostics.metrics import Array, OutputKind
from diagnostics.weighting import select_weights


@dataclass(frozen=True, eq=False)
class PeriodScores:
    metric: str
    table: pd.DataFrame  # in time order: model, start, end, is_test, rows, and the score's mean, low, high


def score_periods(context: AnalysisContext, opened: bool) -> PeriodScores:
    """Score the audited model and the challengers on each fold's period, and on the test set if it is `opened`."""
    dataset, held_out = context.dataset, context.get_result(compute_held_out_predictions)
    times = dataset.splitter.times
    assert times is not None
    period_starts = [times[fold.validation].min() for fold in dataset.folds]
    row_times = times[dataset.train.index.get_indexer(held_out.rows["row"])]
    period_indices = np.searchsorted(period_starts, row_times, "right")
    records = [
        record
        for index in np.unique(period_indices)
        for record in _score_period(context, held_out, period_indices == index, is_test=False)
    ]
    if opened:
        test = context.get_result(predict_test_set)
        records += _score_period(context, test, np.ones(len(test.rows), bool), is_test=True)
    return PeriodScores(select_comparison_metric(context).name, pd.DataFrame(records))


def _score_period(
    context: AnalysisContext, audited: Predictions, mask: Array, is_test: bool
) -> Iterator[dict[str, object]]:
    """Yield a row of `PeriodScores.table` for each model, on the rows of `audited` in `mask`."""
    dataset, metric = context.dataset, select_comparison_metric(context)
    times = (dataset.test if is_test else dataset.train).loc[audited.rows["row"][mask], context.settings.time]
    period = {"start": format_value(times.min()), "end": format_value(times.max()), "is_test": is_test}
    outputs_by_model = {context.audited_model_name: audited.y_pred} | {
        name: get_challenger_outputs(context, name, audited) for name in _list_comparable_challengers(context)
    }
    for name, outputs in outputs_by_model.items():
        task = context.task if name in dataset.challengers else get_audited_task(context)
        weights = select_weights(audited.weights, mask)
        bootstrap = run_bootstrap(
            context,
            task,
            audited.y_true[mask],
            outputs[mask],
            audited.group_ids[mask],
            weights,
            use_fewer_resamples=True,
        )
        yield {"model": name, **period, "rows": len(times), **asdict(bootstrap.estimate_score(metric))}


def _list_comparable_challengers(context: AnalysisContext) -> list[str]:
    """Return the challengers whose scores on the main metric mean the same as the audited model's."""
    has_labels = context.dataset.output_kind == OutputKind.LABELS
    return [
        name
        for name, source in context.dataset.challengers.items()
        if (context.task.target_kind, source.output_kind) in context.metric.valid_for
        and (source.output_kind == OutputKind.LABELS) == has_labels
    ]
