"""Feature importance by MDI, held-out permutation and SHAP, with two random probes and a test against noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr

from diagnostics.analyses.association import cluster_correlated_features, compute_association_matrix
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.uncertainty import Estimate, compute_group_means, compute_half_width, compute_standard_error
from diagnostics.data.dataset import Dataset
from diagnostics.metrics import Array
from diagnostics.models.model import Capability
from diagnostics.trees.importance import PERMUTATION_REPEAT_COUNT, PROBE_NAMES, ImportanceMeasurements, PermutationPlan
from diagnostics.weighting import Weights, fill_weights

CRITICAL_T_STATISTIC = 2.33  # one-sided 1%
NOISE_PASS_RATE = 0.02  # false-positive rate in simulation; above the nominal 1% because folds share rows
IMPORTANCE_METHODS = ("mdi", "permutation", "shap")


@dataclass(frozen=True)
class FeatureCluster:
    """Correlated features, with their joint permutation importance."""

    columns: tuple[str, ...]
    min_association: float  # the weakest pairwise association in the cluster
    together: float  # the score drop when the columns are permuted jointly
    apart: float  # the sum of the score drops when each column is permuted separately
    t_statistic: float
    half_width: float  # of the 95% interval of `together`

    @property
    def beats_noise(self) -> bool:
        return bool(is_above_noise(self.t_statistic, self.together))


def is_above_noise(t_statistic: Any, score_drop: Any) -> Any:
    """Return whether permuting raises the squared loss significantly, without improving the main metric."""
    return (t_statistic > CRITICAL_T_STATISTIC) & (score_drop >= 0)


@dataclass(frozen=True)
class ImportantFeature:
    """A feature, or a cluster of correlated features, whose permutation importance exceeds noise."""

    columns: tuple[str, ...]
    score_drop: Estimate

    def is_more_important_than(self, other: ImportantFeature) -> bool:
        """Return whether this score drop is significantly positive, and each mean is beyond the other's interval."""
        return self.score_drop.low > max(0, other.score_drop.mean) and self.score_drop.mean > other.score_drop.high


@dataclass(frozen=True, eq=False)
class FeatureImportance:
    """One model's feature importances by every available method."""

    model: str
    metric: str
    # feature, probe, mdi, permutation, low, high, shap, a rank by each, evidence (t), cluster, beats_noise
    table: pd.DataFrame
    repeats: pd.DataFrame  # feature, fold, repeat, permutation
    clusters: tuple[FeatureCluster, ...]
    probe_names: tuple[str, ...]
    permuted_row_count: int
    held_out_row_count: int
    shap_row_count: int
    caveat: str = ""  # which methods are unavailable for a user's model, and why
    is_shap_log_odds: bool = False

    @property
    def table_without_probes(self) -> pd.DataFrame:
        return self.table[~self.table["probe"]]

    @property
    def available_methods(self) -> list[str]:
        """The importance methods that have values for this model."""
        return [method for method in IMPORTANCE_METHODS if self.table[method].notna().any()]

    @property
    def important_features(self) -> list[ImportantFeature]:
        """The clusters and unclustered features whose importance exceeds noise, largest score drop first."""
        table = self.table_without_probes
        unclustered = table[(table["cluster"] == 0) & is_above_noise(table["evidence"], table["permutation"])]
        features = [
            ImportantFeature((row.feature,), Estimate(row.permutation, row.low, row.high))
            for row in unclustered.itertuples()
        ]
        get_rank = list(table["feature"]).index
        features += [
            ImportantFeature(
                tuple(sorted(cluster.columns, key=get_rank)),
                Estimate(
                    cluster.together, cluster.together - cluster.half_width, cluster.together + cluster.half_width
                ),
            )
            for cluster in self.clusters
            if cluster.beats_noise
        ]
        return sorted(features, key=lambda feature: -feature.score_drop.mean)

    def get_feature_row(self, feature: str) -> pd.Series:
        return self.table.set_index("feature").loc[feature]


def compute_feature_importance(context: AnalysisContext, model: str) -> FeatureImportance:
    """Compute MDI, permutation and SHAP importance for each feature of `model`, and test each against noise.

    Each cluster of correlated features is also permuted jointly. Random probe features are added as a reference.
    """
    dataset, metric, evaluated_model = context.dataset, context.metric, context.get_model(model)
    associations = _compute_input_associations(dataset, evaluated_model.feature_columns)
    plan = PermutationPlan(
        len(associations) + len(PROBE_NAMES), cluster_correlated_features(associations), context.settings.seed
    )
    measurements = evaluated_model.start_importance(plan).result()
    probe_names = tuple(_make_unique_probe_name(probe, dataset.table.column_names) for probe in PROBE_NAMES)
    features = [*evaluated_model.feature_columns, *probe_names]
    score_drops = -metric.sign * measurements.score_deltas[metric.name] + 0.0  # adding 0 turns -0 into 0
    mean_drops = score_drops.mean(axis=(0, 2))
    if context.has_capability(Capability.PROBABILITIES, model):
        t_statistics = _compute_loss_t_statistics(measurements, dataset.group_ids, dataset.matrix.weights)
    else:  # a ranking has no squared loss
        t_statistics = _compute_fold_z_scores(score_drops)
    clusters = tuple(
        FeatureCluster(
            columns=tuple(features[member] for member in members),
            min_association=float(associations[np.ix_(members, members)].min()),
            together=float(mean_drops[cluster_index]),
            apart=float(mean_drops[list(members)].sum()),
            t_statistic=float(t_statistics[cluster_index]),
            half_width=compute_half_width(
                score_drops[:, cluster_index].mean(axis=1), context.matrix.validation_train_ratio
            ),
        )
        for cluster_index, members in enumerate(plan.clusters, len(features))
    )
    score_drops = score_drops[:, : len(features)]
    index = pd.MultiIndex.from_product(
        [range(1, len(score_drops) + 1), features, range(1, PERMUTATION_REPEAT_COUNT + 1)],
        names=["fold", "feature", "repeat"],
    )
    table = _build_importance_table(
        features,
        measurements,
        score_drops,
        t_statistics[: len(features)],
        clusters,
        context.matrix.validation_train_ratio,
    )
    return FeatureImportance(
        model=model,
        metric=metric.name,
        table=table.dropna(subset="permutation", ignore_index=True),
        repeats=pd.DataFrame({"permutation": score_drops.ravel()}, index).dropna().reset_index(),
        clusters=clusters,
        probe_names=() if np.isnan(score_drops[:, -1]).any() else probe_names,
        permuted_row_count=len(measurements.row_indices),
        held_out_row_count=sum(len(fold.validation) for fold in context.matrix.folds),
        shap_row_count=measurements.shap_row_count,
        caveat=measurements.caveat,
        is_shap_log_odds=measurements.is_shap_in_log_odds,
    )


def _compute_input_associations(dataset: Dataset, columns: list[str]) -> Array:
    """Compute the association matrix of `columns`. A column that only the user's model uses gets zeros."""
    names = dataset.feature_names
    associations = pd.DataFrame(compute_association_matrix(dataset), names, names)
    return np.asarray(associations.reindex(index=columns, columns=columns, fill_value=0))


def _compute_fold_z_scores(score_drops: Array) -> Array:
    """Compute each feature's t statistic over the folds, converted to the z-score with the same tail probability.

    `score_drops` has shape (n_folds, n_features, n_repeats).
    """
    fold_drops = score_drops.mean(axis=2)
    mean, standard_error = fold_drops.mean(axis=0), compute_standard_error(fold_drops)
    t_statistics = np.divide(mean, standard_error, out=np.zeros_like(mean), where=standard_error > 0)
    p_values = stdtr(len(fold_drops) - 1, -t_statistics)
    return np.asarray(-ndtri(p_values))


def _make_unique_probe_name(probe_name: str, column_names: list[str]) -> str:
    """Append " (probe)" to `probe_name` until it differs from all `column_names`."""
    return _make_unique_probe_name(f"{probe_name} (probe)", column_names) if probe_name in column_names else probe_name


def _compute_loss_t_statistics(measurements: ImportanceMeasurements, group_ids: Array, weights: Weights) -> Array:
    """Compute, for each feature, the paired t statistic of the per-row loss increase that permuting it causes.

    Each group, or set of duplicate rows, counts as one observation.
    """
    rows = measurements.row_indices
    weighted_increases = measurements.loss_increase * fill_weights(weights, len(group_ids))[rows, None]
    loss_increases = compute_group_means(weighted_increases, group_ids[rows])
    mean, standard_error = loss_increases.mean(axis=0), compute_standard_error(loss_increases)
    return np.asarray(np.divide(mean, standard_error, out=np.zeros_like(mean), where=standard_error > 0))


def _build_importance_table(
    feature_names: list[str],
    measurements: ImportanceMeasurements,
    score_drops: Array,
    t_statistics: Array,
    clusters: tuple[FeatureCluster, ...],
    validation_train_ratio: float,
) -> pd.DataFrame:
    """Build `FeatureImportance.table`, with one row per feature or probe, sorted by permutation importance.

    `score_drops` has shape (n_folds, n_features, n_repeats). The probes are last in `feature_names`.
    """
    mean_drops = score_drops.mean(axis=(0, 2))
    half_widths = np.array(
        [compute_half_width(fold_drops, validation_train_ratio) for fold_drops in score_drops.mean(axis=2).T]
    )
    cluster_numbers = {name: number for number, cluster in enumerate(clusters, 1) for name in cluster.columns}
    significant_cluster_columns = [name for cluster in clusters if cluster.beats_noise for name in cluster.columns]
    table = pd.DataFrame(
        {
            "feature": feature_names,
            "probe": np.arange(len(feature_names)) >= len(feature_names) - len(PROBE_NAMES),
            "mdi": measurements.mdi,
            "permutation": mean_drops,
            "low": mean_drops - half_widths,
            "high": mean_drops + half_widths,
            "shap": measurements.mean_abs_shap,
            "evidence": t_statistics,
            "cluster": [cluster_numbers.get(name, 0) for name in feature_names],
        }
    )
    table["beats_noise"] = is_above_noise(t_statistics, mean_drops) | table["feature"].isin(significant_cluster_columns)
    for method in IMPORTANCE_METHODS:
        ranks = table[method].rank(ascending=False, method="min")
        table[f"{method}_rank"] = ranks if ranks.hasnans else ranks.astype(int)
    return table.sort_values(["permutation", "mdi"], ascending=False, ignore_index=True)
