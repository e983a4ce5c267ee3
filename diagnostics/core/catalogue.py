"""The registry of analyses, from which the pages, the report, the summary and the saved audit are built."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from numbers import Integral, Real
from pkgutil import resolve_name
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from diagnostics.analyses import ablation, calibration, complexity, explain, predictions, scoring
from diagnostics.analyses.bias.partial_dependence import compute_partial_dependence
from diagnostics.analyses.bias.profile import analyze_bias
from diagnostics.analyses.bias.search import list_searched_columns
from diagnostics.analyses.challengers.comparison import compare_challengers
from diagnostics.analyses.challengers.scores import score_challengers
from diagnostics.analyses.changes.columns import compute_test_set_changes
from diagnostics.analyses.confusion import analyze_confusion
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.ensemble import analyze_ensemble
from diagnostics.analyses.fairness import analyze_fairness
from diagnostics.analyses.feature_ablation import ablate_features, score_without_columns
from diagnostics.analyses.gains import analyze_gains
from diagnostics.analyses.holdout_evaluation import evaluate_on_test_set
from diagnostics.analyses.importance import compute_feature_importance
from diagnostics.analyses.lift import analyze_lift
from diagnostics.analyses.model_comparison import compare_models
from diagnostics.analyses.oob import compare_oob_with_cv
from diagnostics.analyses.overfitting import compute_depth_curves
from diagnostics.analyses.periods import score_periods
from diagnostics.analyses.refit_mismatch import REFIT_MISMATCH_HEADLINE, compare_with_refits, is_known_mismatch
from diagnostics.analyses.reproducibility import verify_stored_results
from diagnostics.analyses.residuals import analyze_residuals
from diagnostics.analyses.routing import analyze_routing
from diagnostics.analyses.segments import find_weak_segments
from diagnostics.analyses.small_tree import fit_small_tree
from diagnostics.analyses.splits.scores import score_splits
from diagnostics.analyses.stability import analyze_stability
from diagnostics.analyses.threshold import analyze_threshold, flags_one_class
from diagnostics.analyses.tuning import tune_hyperparameters
from diagnostics.checks.changes.earlier_audit import compare_with_earlier_audit
from diagnostics.checks.changes.new_rows import compare_with_new_rows
from diagnostics.checks.registry import compute_verdict, run_checks
from diagnostics.config.settings import TASKS, ThresholdRule
from diagnostics.errors import InputError
from diagnostics.formatting import capitalize_first, format_list
from diagnostics.models.model import Capability
from diagnostics.views.view import View


class ReportPlacement(Enum):
    """Where the report shows an analysis, within its step."""

    PRIMARY = auto()
    SECONDARY = auto()
    FULL_REPORT = auto()  # in the full report, or if viewed
    IF_VIEWED = auto()
    IF_VIEWED_WITH_ROWS = auto()  # if viewed and the report may include rows, since it shows table values


@dataclass(frozen=True, eq=False)
class CatalogueEntry:
    """One analysis: its function, its view, when it applies, and how its result is reported and stored.

    The Audit supplies the function's arguments that are named in _SUPPLIED_ARGUMENTS.
    """

    name: str  # part of the saved format
    function: Callable[..., Any]
    view_path: str = ""  # "module:function" in views/; by name, since Altair is slow to load and JSON does not need it
    step: str = ""  # of `run --only`, and so its section of the report
    placement: ReportPlacement = ReportPlacement.IF_VIEWED
    required_capability: Capability = Capability.HELD_OUT_PREDICTIONS  # any one of the flags suffices
    requires_fit: bool = True  # False if it works from other results alone
    skip_condition: Callable[[AnalysisContext], str | None] = lambda context: None  # returns a skip reason
    task: str | None = None  # None if the analysis suits both tasks
    is_persisted: bool = True  # False if the result is cheap to recompute, or as large as an input file
    source_analysis: str = "held_out"  # the persisted result from which this one is recomputed
    requires_open_test_set: bool = False
    lead_condition: Callable[[AnalysisContext], bool] = lambda context: False  # if True, it precedes the PRIMARY entry
    is_optional_on_load: bool = False  # a reopened audit's outputs omit it if it is not stored, instead of refitting
    is_for_one_class: bool = False  # with many classes, it is reported only if the user chose a class to flag

    @cached_property
    def signature(self) -> inspect.Signature:
        """The signature of the analysis function, without its first parameter, the context."""
        _, *parameters = inspect.signature(self.function).parameters.values()
        return inspect.Signature(parameters)

    @cached_property
    def type_hints(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    @property
    def is_required_in_report(self) -> bool:
        """Whether the report of this entry's step includes it even if it was never viewed."""
        return self.placement in (ReportPlacement.PRIMARY, ReportPlacement.SECONDARY)

    @property
    def title(self) -> str:
        return _TITLES.get(self.name, capitalize_first(self.name.replace("_", " ")))

    def get_skip_reason(self, context: AnalysisContext, is_test_set_open: bool, model: str | None = None) -> str | None:
        """Return why the analysis does not apply to this audit and `model`, or None if it applies."""
        if self.task not in (None, context.task.name):
            return f"A {context.task.name} audit has no {self.name.replace('_', ' ')}."
        if self.requires_open_test_set and not is_test_set_open:
            return "The test set is locked. Open it first."
        if not context.has_capability(self.required_capability, model):
            cause = context.get_model(model).describe_missing_capability(self.required_capability)
            return f"{self.title} does not apply: {cause}."
        return self.skip_condition(context)

    def is_reported(self, context: AnalysisContext, rule: ThresholdRule) -> bool:
        """Return False for an analysis of one class among many, unless the user asked to flag one."""
        return not self.is_for_one_class or flags_one_class(context, rule)

    def validate_arguments(self, arguments: dict[str, Any]) -> None:
        """Raise InputError for an unknown, missing or mistyped argument."""
        parameters = self.signature.parameters
        if unknown := sorted(arguments.keys() - parameters.keys()):
            raise InputError(
                f"{self.name} has no argument {unknown[0]!r}. It takes {format_list(parameters) or 'none'}."
            )
        required = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
        if missing := sorted(required - arguments.keys() - _SUPPLIED_ARGUMENTS):
            raise InputError(f"{self.name} needs the argument {missing[0]!r}.")
        for name, value in arguments.items():
            if not _matches_annotation(value, self.type_hints[name]):
                expected = inspect.formatannotation(self.type_hints[name])
                raise InputError(f"{name} must be of type {expected}, not {value!r}.")

    def build_view(self, result: Any, context: AnalysisContext) -> View:
        """Build the view of `result`. Suppress conclusions drawn from refits that mismatch the user's model."""
        view_factory: Callable[..., View] = resolve_name(f"diagnostics.views.{self.view_path}")
        takes_context = "context" in inspect.signature(view_factory).parameters
        view = view_factory(result, context) if takes_context else view_factory(result)
        describes_refits = self.step and not (
            self.name == "verdict" or (self.requires_open_test_set and context.dataset.test_file_digest)
        )
        if describes_refits and is_known_mismatch(context):
            return replace(view, headline=REFIT_MISMATCH_HEADLINE, key_metrics=(), action=None, holdout_summary="")
        return view


def _matches_annotation(value: Any, annotation: Any) -> bool:
    """Return whether `value` has the outermost type of `annotation`. NumPy scalars match int and float."""
    is_union = isinstance(annotation, UnionType)
    allowed_types = get_args(annotation) if is_union else (get_origin(annotation) or annotation,)
    abstract_types = {int: Integral, float: Real}
    return isinstance(value, tuple(abstract_types.get(allowed_type, allowed_type) for allowed_type in allowed_types))


_SUPPLIED_ARGUMENTS = {"model", "label", "rule", "level", "share", "opened", "is_test_clean", "may_fit"}
_TITLES = {
    "depth": "The depth curve",
    "oob": "OOB",
    "explanations": "SHAP",
    "dependence": "SHAP",
    "waterfall": "SHAP",
    "bias": "Where the model is off",
}
_CLASSIFICATION, _REGRESSION = TASKS
_FROM_PREDICTIONS: dict[str, Any] = {"requires_fit": False, "is_persisted": False}
_BUILT_IN, _TREE_SPEC, _SHAP = Capability.BUILT_IN, Capability.TREE_SPEC, Capability.SHAP


def _get_no_features_reason(context: AnalysisContext) -> str | None:
    """Return a skip reason if the dataset has no features, and otherwise None."""
    return None if context.dataset.features else "The table has no features by which to slice its rows."


def _get_no_protected_columns_reason(context: AnalysisContext) -> str | None:
    """Return a skip reason if no column is protected, and otherwise None."""
    return None if context.settings.protected else "No column is marked as protected (--protected)."


def _get_few_classes_reason(context: AnalysisContext) -> str | None:
    return None if context.task.class_count > 2 else "That needs more than two classes. For two, use the threshold."


def _get_no_challengers_reason(context: AnalysisContext) -> str | None:
    return None if context.dataset.challengers else "No column is marked as a challenger (--challenger-scores)."


def _get_no_time_split_reason(context: AnalysisContext) -> str | None:
    return None if context.settings.time else "The score by period needs a time column (--time)."


def _get_no_comparable_columns_reason(context: AnalysisContext) -> str | None:
    return None if list_searched_columns(context) else "The table has no other column by which to compare its rows."


# In reading order.
_ENTRIES = (
    CatalogueEntry(
        "verdict",
        compute_verdict,
        "findings:build_findings_view",
        "findings",
        ReportPlacement.PRIMARY,
        source_analysis="findings",
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "test_scores",
        evaluate_on_test_set,
        "holdout_evaluation:build_holdout_view",
        "findings",
        ReportPlacement.SECONDARY,
        requires_fit=False,
        requires_open_test_set=True,
    ),
    CatalogueEntry(
        "feature_ablation",
        ablate_features,
        "feature_ablation:build_ablation_view",
        "findings",
        ReportPlacement.SECONDARY,
        Capability.REFIT,
        skip_condition=_get_no_features_reason,
        is_optional_on_load=True,
    ),
    CatalogueEntry(
        "split_scores",
        score_splits,
        "split_scores:build_split_scores_view",
        "findings",
        ReportPlacement.SECONDARY,
        Capability.REFIT,
        skip_condition=_get_no_features_reason,
        is_optional_on_load=True,
    ),
    CatalogueEntry("models", compare_models, "models:build_models_view", "models", ReportPlacement.PRIMARY),
    CatalogueEntry(
        "challengers",
        compare_challengers,
        "challengers:build_challengers_view",
        "models",
        ReportPlacement.SECONDARY,
        skip_condition=_get_no_challengers_reason,
        source_analysis="challenger_scores",
        lead_condition=lambda context: bool(context.dataset.challengers),
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "periods",
        score_periods,
        "periods:build_periods_view",
        "models",
        ReportPlacement.SECONDARY,
        skip_condition=_get_no_time_split_reason,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry("ensemble", analyze_ensemble, "models:build_ensemble_view", "models", required_capability=_BUILT_IN),
    CatalogueEntry(
        "depth",
        compute_depth_curves,
        "overfitting:build_depth_view",
        "depth",
        ReportPlacement.PRIMARY,
        Capability.DEPTH,
    ),
    CatalogueEntry(
        "leaf_curve",
        complexity.compute_leaf_size_curve,
        "overfitting:build_leaf_curve_view",
        "depth",
        required_capability=_TREE_SPEC,
    ),
    CatalogueEntry(
        "pruning",
        complexity.compute_pruning_path,
        "overfitting:build_pruning_view",
        "depth",
        required_capability=_BUILT_IN,
    ),
    CatalogueEntry(
        "learning_curve",
        complexity.compute_learning_curve,
        "overfitting:build_learning_curve_view",
        "depth",
        required_capability=_BUILT_IN,
    ),
    CatalogueEntry(
        "small_tree", fit_small_tree, "small_tree:build_small_tree_view", "depth", required_capability=_BUILT_IN
    ),
    CatalogueEntry(
        "stability", analyze_stability, "overfitting:build_stability_view", "depth", required_capability=_BUILT_IN
    ),
    # If the audited built-in model has no OOB score, the other built-in models still show theirs.
    CatalogueEntry(
        "oob", compare_oob_with_cv, "oob:build_oob_view", "oob", ReportPlacement.PRIMARY, Capability.OOB | _BUILT_IN
    ),
    CatalogueEntry(
        "importance",
        compute_feature_importance,
        "importance:build_importance_view",
        "importance",
        ReportPlacement.PRIMARY,
        Capability.REFIT,
    ),
    CatalogueEntry(
        "trimming",
        ablation.evaluate_feature_trimming,
        "importance:build_trimming_view",
        "importance",
        required_capability=_BUILT_IN,
    ),
    CatalogueEntry(
        "explanations",
        explain.compute_shap_explanations,
        "explain:build_beeswarm_view",
        "importance",
        ReportPlacement.FULL_REPORT,
        _SHAP,
    ),
    CatalogueEntry(
        "dependence",
        explain.compute_shap_dependence,
        "explain:build_dependence_view",
        "importance",
        required_capability=_SHAP,
        source_analysis="explanations",
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "waterfall",
        explain.compute_waterfall,
        "explain:build_waterfall_view",
        "importance",
        ReportPlacement.IF_VIEWED_WITH_ROWS,
        _SHAP,
        is_persisted=False,
    ),
    CatalogueEntry(
        "weak_segments",
        find_weak_segments,
        "segments:build_segments_view",
        "importance",
        ReportPlacement.FULL_REPORT,
        skip_condition=_get_no_features_reason,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "confusion_matrix",
        analyze_confusion,
        "confusion:build_confusion_view",
        "threshold",
        ReportPlacement.SECONDARY,
        skip_condition=_get_few_classes_reason,
        task=_CLASSIFICATION,
        lead_condition=lambda context: context.task.class_count > 2,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "routing",
        analyze_routing,
        "routing:build_routing_view",
        "threshold",
        ReportPlacement.SECONDARY,
        Capability.PROBABILITIES,
        skip_condition=_get_few_classes_reason,
        task=_CLASSIFICATION,
        lead_condition=lambda context: context.task.class_count > 2,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "top_class_reliability",
        calibration.analyze_overall_reliability,
        "calibration:build_reliability_view",
        "threshold",
        ReportPlacement.SECONDARY,
        Capability.PROBABILITIES,
        skip_condition=_get_few_classes_reason,
        task=_CLASSIFICATION,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "threshold",
        analyze_threshold,
        "threshold:build_threshold_view",
        "threshold",
        ReportPlacement.PRIMARY,
        task=_CLASSIFICATION,
        is_for_one_class=True,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "reliability",
        calibration.analyze_reliability,
        "calibration:build_reliability_view",
        "threshold",
        ReportPlacement.SECONDARY,
        Capability.PROBABILITIES,
        task=_CLASSIFICATION,
        is_for_one_class=True,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "gains",
        analyze_gains,
        "gains:build_gains_view",
        "threshold",
        ReportPlacement.SECONDARY,
        task=_CLASSIFICATION,
        is_for_one_class=True,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "rates_by",
        calibration.analyze_rates_by_column,
        "calibration:build_level_rates_view",
        "threshold",
        task=_CLASSIFICATION,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "residuals",
        analyze_residuals,
        "residuals:build_residuals_view",
        "threshold",
        ReportPlacement.PRIMARY,
        task=_REGRESSION,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "lift",
        analyze_lift,
        "lift:build_lift_view",
        "threshold",
        ReportPlacement.SECONDARY,
        task=_REGRESSION,
        lead_condition=lambda context: bool(context.task.deviance_power),
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "range",
        analyze_residuals,
        "residuals:build_target_range_view",
        "threshold",
        ReportPlacement.SECONDARY,
        task=_REGRESSION,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "protected",
        analyze_fairness,
        "fairness:build_fairness_view",
        "threshold",
        ReportPlacement.SECONDARY,
        skip_condition=_get_no_protected_columns_reason,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "bias",
        analyze_bias,
        "bias:build_bias_view",
        "threshold",
        ReportPlacement.FULL_REPORT,
        skip_condition=_get_no_comparable_columns_reason,
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry(
        "tuning", tune_hyperparameters, "tuning:build_tuning_view", "tuning", ReportPlacement.PRIMARY, _TREE_SPEC
    ),
    # These are not shown in the report.
    CatalogueEntry("findings", run_checks),
    CatalogueEntry("challenger_scores", score_challengers, skip_condition=_get_no_challengers_reason),
    CatalogueEntry("partial_dependence", compute_partial_dependence, required_capability=Capability.REFIT),
    CatalogueEntry("score_without", score_without_columns, required_capability=Capability.REFIT, is_persisted=False),
    CatalogueEntry("held_out", predictions.compute_held_out_predictions),
    CatalogueEntry(
        "test", predictions.predict_test_set, required_capability=Capability.PREDICT, requires_open_test_set=True
    ),
    CatalogueEntry(
        "mistakes", scoring.find_worst_predictions, required_capability=Capability.PROBABILITIES, is_persisted=False
    ),
    CatalogueEntry("partner", explain.find_interaction_feature, required_capability=_SHAP, requires_fit=False),
    CatalogueEntry(
        "scored_rows",
        scoring.score_rows,
        "scoring:build_scored_rows_view",
        required_capability=Capability.PREDICT,
        is_persisted=False,
    ),
    CatalogueEntry("test_changes", compute_test_set_changes, requires_open_test_set=True),
    CatalogueEntry(
        "changes",
        compare_with_new_rows,
        "changes:build_changes_view",
        required_capability=Capability.PREDICT,
        is_persisted=False,
    ),
    CatalogueEntry(
        "since",
        compare_with_earlier_audit,
        "changes:build_changes_view",
        source_analysis="findings",
        **_FROM_PREDICTIONS,
    ),
    CatalogueEntry("refit", verify_stored_results),
    CatalogueEntry("refit_comparison", compare_with_refits, required_capability=Capability.ORIGINAL),
)
CATALOGUE = {entry.name: entry for entry in _ENTRIES}
ENTRIES_BY_FUNCTION = {entry.function: entry for entry in _ENTRIES}
STEPS = tuple(dict.fromkeys(entry.step for entry in _ENTRIES if entry.step))
CORE_STEPS = tuple(step for step in STEPS if step != "tuning")


def select_steps(names: Iterable[str] | str) -> list[str]:
    """Return the named steps in reading order. A string holds them separated by commas."""
    if not isinstance(names, Iterable):
        raise InputError(f"only must be a list of steps, not {names!r}.")
    selected = {str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)}
    if unknown := sorted(selected - set(STEPS)):
        raise InputError(
            f"--only does not know {format_list(map(repr, unknown))}. The steps are {format_list(STEPS, 9)}."
        )
    return [step for step in STEPS if step in selected]
