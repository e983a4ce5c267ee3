"""One fold's importances: permutation from the audited clone, and MDI and SHAP from a second clone with the probes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from diagnostics.metrics import Array, Scores
from diagnostics.models.estimator import attribution
from diagnostics.models.estimator.attribution import AttributionError
from diagnostics.models.estimator.fitting import EstimatorError, FittedEstimator, RefitSetup, fit_clone
from diagnostics.models.estimator.lineage import replace_values, trace_lineage
from diagnostics.models.estimator.structure import EstimatorChain, get_tree_kind, list_chains
from diagnostics.models.estimator.template import insert_before_predictor, resolve_searches
from diagnostics.models.estimator.traversal import FlatForest, flatten_and_verify_forest
from diagnostics.runtime.jobs import raise_if_cancelled
from diagnostics.trees import depth_traversal
from diagnostics.trees.importance import (
    PERMUTATION_REPEAT_COUNT,
    PROBE_NAMES,
    FoldImportance,
    PermutationPlan,
    build_permuted_predictions,
    compute_permutation_losses,
    concatenate_permutation_losses,
    get_max_group_count,
    get_shap_row_count_per_fold,
)
from diagnostics.trees.permutation_traversal import NOT_PERMUTED, compute_permutation_deltas


class ProbeAppender(BaseEstimator):  # type: ignore[misc]
    """A Pipeline step that appends the probes: two random features that show the importance of pure noise.

    While `fixed_values_` is set, it appends those values instead of drawing new ones.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, design: Any, y: Any = None) -> Self:
        self.row_count_ = np.shape(design)[0]
        self.fixed_values_: Array | None = None
        return self

    def draw_values(self, row_count: int) -> Array:
        """Return seeded probe values (row_count, 2): a unique random integer and a random binary value."""
        rng = np.random.default_rng([self.seed, row_count])
        identifiers = rng.permutation(max(row_count, self.row_count_))[:row_count]
        return np.column_stack([identifiers, rng.integers(0, 2, row_count)])

    def transform(self, design: Any) -> Any:
        """Return `design` with the probe columns appended, in the same kind of container."""
        row_count = np.shape(design)[0]
        probes = self.draw_values(row_count) if self.fixed_values_ is None else self.fixed_values_[:row_count]
        if isinstance(design, pd.DataFrame):
            return design.assign(
                **{f"probe_{name}_": values for name, values in zip(PROBE_NAMES, probes.T, strict=True)}
            )
        if sparse.issparse(design):
            return sparse.hstack([design, sparse.csr_matrix(probes)], "csr")
        return np.hstack([design, probes])


class _PermutationSample(NamedTuple):
    """The validation rows on which one fold's permutation importance is measured."""

    fold_index: int
    row_indices: Array
    frame: pd.DataFrame
    donors: Array  # (rows, repeats): the index of the row from which each row takes its permuted value

    def tile_frame(self) -> pd.DataFrame:
        """Return `frame` stacked once for each permutation repeat."""
        tiled_indices = np.tile(np.arange(len(self.row_indices)), PERMUTATION_REPEAT_COUNT)
        return self.frame.iloc[tiled_indices].reset_index(drop=True)


@dataclass(frozen=True, eq=False)
class _Attribution:
    """MDI and absolute SHAP values of the input columns, followed by the probes. Unavailable values are NaN."""

    mdi: Array
    abs_shap: Array  # (rows, columns)
    is_in_log_odds: bool = False
    caveat: str = ""


def compute_fold_importance(setup: RefitSetup, request: tuple[int, FittedEstimator, PermutationPlan]) -> FoldImportance:
    """Compute one fold's permutation importance, MDI and SHAP. `request` is (fold index, its clone, plan)."""
    fold_index, fitted, plan = request
    matrix = setup.matrix
    row_indices = plan.sample_validation_rows(matrix, fold_index)
    sample = _PermutationSample(
        fold_index, row_indices, setup.frame.iloc[row_indices], plan.draw_permutations(len(row_indices), fold_index)
    )
    prediction_chunks = _iter_permuted_predictions(setup, fitted, plan, sample)
    score_deltas, loss_increase = concatenate_permutation_losses(
        compute_permutation_losses(matrix, row_indices, unpermuted, permuted)
        for unpermuted, permuted in prediction_chunks
    )
    attributions, probe_score_deltas, probe_loss_increase = _measure_with_probes(setup, fitted, plan.seed, sample)
    column_count = len(setup.input_columns)
    return FoldImportance(
        mdi=attributions.mdi,
        abs_shap=attributions.abs_shap,
        row_indices=row_indices,
        score_deltas={
            name: np.insert(score_deltas[name], column_count, probe_score_deltas[name], axis=0) for name in score_deltas
        },
        loss_increase=np.hstack(
            [loss_increase[:, :column_count], probe_loss_increase, loss_increase[:, column_count:]]
        ),
        caveat=attributions.caveat,
        is_shap_in_log_odds=attributions.is_in_log_odds,
    )


def _iter_permuted_predictions(
    setup: RefitSetup, fitted: FittedEstimator, plan: PermutationPlan, sample: _PermutationSample
) -> Iterator[tuple[Array, Array]]:
    """Yield, for each chunk of column groups, the predictions without and with each group permuted.

    The shapes are (rows, outputs) and (groups, repeats, rows, outputs). Single columns come first, then the clusters.
    """
    groupings = [[[column] for column in range(len(setup.input_columns))], list(map(list, plan.clusters))]
    chunk_size = get_max_group_count(setup.matrix, len(sample.row_indices))
    chunks = [chunk for groups in groupings for chunk in batched(groups, chunk_size, strict=False)]
    if forest := flatten_and_verify_forest(fitted, sample.frame):
        lineage = trace_lineage(setup, fitted, fitted.chain.transformers, sample.fold_index)
        if lineage.sum(axis=0).max() <= 1:  # so permuting an input column is permuting its design columns
            masks = [np.array([lineage[group].any(axis=0) for group in groups]) for groups in chunks]
            yield from (_predict_permuted_by_traversal(forest, sample.donors, mask) for mask in masks)
            return
    unpermuted, tiled_frame = fitted.predict(sample.frame), sample.tile_frame()

    def predict_permuted(group: list[int]) -> Array:
        raise_if_cancelled()
        column_names = [name for column in group for name in setup.input_columns[column]]
        permuted_frame = replace_values(tiled_frame, column_names, sample.donors.T.ravel())
        return fitted.predict(permuted_frame).reshape(PERMUTATION_REPEAT_COUNT, len(sample.row_indices), -1)

    yield from ((unpermuted, np.array([predict_permuted(group) for group in groups])) for groups in chunks)


def _predict_permuted_by_traversal(forest: FlatForest, donors: Array, mask: Array) -> tuple[Array, Array]:
    """Traverse `forest` to predict its rows without and with each group of design columns permuted.

    `mask` is (groups, design columns), with no column in two groups, and `donors` is (rows, repeats).
    The results have the shapes (rows, outputs) and (groups, repeats, rows, outputs).
    """
    x, prediction_sum, prediction_deltas = forest.x, np.zeros(1), np.zeros(1)
    group_indices = np.where(mask.any(axis=0), mask.argmax(axis=0), NOT_PERMUTED)
    for trees in forest.batches:
        raise_if_cancelled()
        leaves = depth_traversal.find_leaves(trees, x)
        prediction_sum = prediction_sum + trees.values.take(leaves, axis=0).sum(axis=0)
        prediction_deltas = prediction_deltas + compute_permutation_deltas(
            trees, x, leaves, donors, group_indices, len(mask)
        )
    unpermuted = prediction_sum / forest.tree_count
    return unpermuted, build_permuted_predictions([prediction_deltas], unpermuted, forest.tree_count)


def _measure_with_probes(
    setup: RefitSetup, fitted: FittedEstimator, seed: int, sample: _PermutationSample
) -> tuple[_Attribution, Scores, Array]:
    """Refit with the probes. Return MDI and SHAP, and the score deltas and loss increase from permuting each probe.

    Values that do not apply to the estimator are NaN, and the attribution's caveat gives the reason.
    """
    nan_score_deltas = {
        metric.name: np.full((len(PROBE_NAMES), PERMUTATION_REPEAT_COUNT), np.nan)
        for metric in setup.matrix.task.metrics
    }
    nan_loss_increase = np.full((len(sample.row_indices), len(PROBE_NAMES)), np.nan)
    try:
        if setup.is_linear:
            return _compute_linear_shap(setup, fitted, sample), nan_score_deltas, nan_loss_increase
        if not get_tree_kind(fitted.chain.predictor):
            raise AttributionError("it is not a tree model")
        if (probed_clone := _fit_with_probes(setup, fitted, seed, sample)) is None:
            attributions = _compute_mdi_and_shap(setup, fitted, sample, None)
            caveat = "The probes are left out, because your model has a setting for each feature, or fixed features."
            attributions = replace(attributions, caveat=f"{caveat} {attributions.caveat}".strip())
            return attributions, nan_score_deltas, nan_loss_increase
        forest = flatten_and_verify_forest(probed_clone, sample.frame)
        attributions = _compute_mdi_and_shap(setup, probed_clone, sample, forest)
        unpermuted, permuted = _predict_with_permuted_probes(probed_clone, sample, forest)
        return attributions, *compute_permutation_losses(setup.matrix, sample.row_indices, unpermuted, permuted)
    except AttributionError as error:
        missing = np.full(len(setup.input_columns) + len(PROBE_NAMES), np.nan)
        caveat = f"MDI, SHAP and the probes do not apply to this model, because {error.args[0]}."
        return _Attribution(missing, missing[None], caveat=caveat), nan_score_deltas, nan_loss_increase


def _fit_with_probes(
    setup: RefitSetup, fitted: FittedEstimator, seed: int, sample: _PermutationSample
) -> FittedEstimator | None:
    """Return a clone with the probes added before its predictor, or None if it does not take two more features."""
    template = insert_before_predictor(resolve_searches(fitted.estimator), ProbeAppender(seed))
    try:
        probed_clone = fit_clone(setup, template, setup.matrix.get_train_indices(sample.fold_index))
    except EstimatorError:
        return None
    row_count = max(len(sample.row_indices), len(setup.frame))
    _set_probe_values(probed_clone, probed_clone.chain.transformers[-1].draw_values(row_count))
    return probed_clone


def _set_probe_values(probed_clone: FittedEstimator, values: Array) -> None:
    """Make every ProbeAppender in `probed_clone` append `values` instead of drawing new ones."""
    for chain in list_chains(probed_clone.estimator):
        chain.transformers[-1].fixed_values_ = values


def _predict_with_permuted_probes(
    probed_clone: FittedEstimator, sample: _PermutationSample, forest: FlatForest | None
) -> tuple[Array, Array]:
    """Return the predictions (rows, outputs), and those with each probe permuted (probes, repeats, rows, outputs)."""
    probe_count, row_count = len(PROBE_NAMES), len(sample.row_indices)
    if forest:
        column_count = forest.x.shape[1]
        probe_mask = np.eye(probe_count, column_count, column_count - probe_count, bool)
        return _predict_permuted_by_traversal(forest, sample.donors, probe_mask)
    unpermuted = probed_clone.predict(sample.frame)
    probe_values = probed_clone.chain.transformers[-1].fixed_values_[:row_count]
    permuted_values = probe_values[sample.donors.T.ravel()]
    tiled_values = np.tile(probe_values, (PERMUTATION_REPEAT_COUNT, 1))
    tiled_frame, permuted = sample.tile_frame(), []
    for is_permuted in np.eye(probe_count, dtype=bool):
        _set_probe_values(probed_clone, np.where(is_permuted, permuted_values, tiled_values))
        permuted.append(probed_clone.predict(tiled_frame).reshape(PERMUTATION_REPEAT_COUNT, row_count, -1))
    return unpermuted, np.array(permuted)


def _compute_mdi_and_shap(
    setup: RefitSetup, fitted: FittedEstimator, sample: _PermutationSample, forest: FlatForest | None
) -> _Attribution:
    """Return normalized MDI and absolute SHAP values by input column. If SHAP is unavailable, its values are NaN."""
    chains = list_chains(fitted.estimator)
    weight_matrices = [_build_attribution_weights(setup, fitted, chain, sample.fold_index) for chain in chains]
    gains = [
        weights @ attribution.compute_mdi(chain.predictor)
        for weights, chain in zip(weight_matrices, chains, strict=True)
    ]
    mdi = _pad_probes(setup, np.mean([values / (values.sum() or 1) for values in gains], axis=0))
    try:
        frame = sample.frame[: get_shap_row_count_per_fold(setup.matrix)]
        explanation = attribution.explain_design_columns(setup, fitted, frame, forest)
    except AttributionError as error:
        return _Attribution(mdi, np.full((1, len(mdi)), np.nan), caveat=str(error))
    by_column = np.array([weight_matrices[0] @ row_values for row_values in explanation.shap_values])
    is_shared = ((weight_matrices[0] > 0).sum(axis=0) > 1).any()
    caveat = "Where your model makes one column from several, they share its MDI and SHAP evenly." if is_shared else ""
    abs_shap = _pad_probes(setup, np.abs(by_column).mean(axis=2))
    return _Attribution(mdi, abs_shap, explanation.is_in_log_odds, caveat)


def _compute_linear_shap(setup: RefitSetup, fitted: FittedEstimator, sample: _PermutationSample) -> _Attribution:
    """Return a linear model's absolute SHAP values by input column, with NaN for MDI and for the probes."""
    frame = sample.frame[: get_shap_row_count_per_fold(setup.matrix)]
    explanation = attribution.explain_input_columns(setup, (sample.fold_index, fitted, frame))
    abs_shap = _pad_probes(setup, np.abs(explanation.shap_values).mean(axis=2))
    caveat = "MDI and the probes apply to tree models only."
    return _Attribution(np.full(abs_shap.shape[1], np.nan), abs_shap, explanation.is_in_log_odds, caveat)


def _build_attribution_weights(
    setup: RefitSetup, fitted: FittedEstimator, chain: EstimatorChain, fold_index: int
) -> Any:
    """Return sparse weights (input columns, design columns) that map attributions back to the input columns.

    Any probes come last on both axes.
    """
    transformers = [transformer for transformer in chain.transformers if not isinstance(transformer, ProbeAppender)]
    weights = attribution.compute_attribution_weights(trace_lineage(setup, fitted, transformers, fold_index))
    has_probes = len(transformers) < len(chain.transformers)
    if has_probes:
        return sparse.block_diag([weights, sparse.eye_array(len(PROBE_NAMES))], "csr")
    return sparse.csr_array(weights)


def _pad_probes(setup: RefitSetup, values: Array) -> Array:
    """Return `values` with NaN appended along the last axis for the probes, unless it already includes them."""
    missing_count = len(setup.input_columns) + len(PROBE_NAMES) - values.shape[-1]
    return np.concatenate([values, np.full((*values.shape[:-1], missing_count), np.nan)], axis=-1)
