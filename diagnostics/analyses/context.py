"""The first argument of every analysis: the dataset, the settings, the fit cache and other analyses' results."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from diagnostics.config.settings import CONSTANT_MODEL, ESTIMATOR_MODELS, TREE_MODELS, USER_MODEL, Settings
from diagnostics.data.dataset import Dataset, build_dataset
from diagnostics.data.planning import build_plan_on_train_rows
from diagnostics.data.row_selection import match_selectors
from diagnostics.errors import InputError
from diagnostics.formatting import format_list
from diagnostics.metrics import METRICS, OutputKind, Scores
from diagnostics.models.constant import ConstantModel
from diagnostics.models.fit_cache import FitCache
from diagnostics.models.model import Capability, Model, UserEstimator
from diagnostics.models.score_column import ScoreColumnModel
from diagnostics.models.tree_models import TreeModel, build_model_spec
from diagnostics.reading.table import Table
from diagnostics.runtime.jobs import Job, JobCache, JobHandle
from diagnostics.tasks import list_valid_metrics
from diagnostics.trees.evaluation import CvResult, OobScores
from diagnostics.trees.spec import ModelSpec
lazy from diagnostics.models.estimator import built_in
lazy from diagnostics.models.estimator.model import EstimatorModel  # imports much of scikit-learn

# Calls an analysis with a context and its arguments. An audit's runner also records the result.
AnalysisExecutor = Callable[["AnalysisContext", Callable[..., Any], tuple[Hashable, ...]], Any]


def is_complete(result: object) -> bool:
    """Return False if `result` reports a partial failure. Such a result can be displayed, but is never persisted."""
    return getattr(result, "is_complete", True)


class AnalysisContext:
    """One dataset under one set of settings, with its models and a cache of analysis results."""

    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        fits: FitCache,
        runner: AnalysisExecutor,
        user_estimator: UserEstimator | None = None,
        is_surrogate: bool = False,
    ) -> None:
        """Resolve the audited model and the metrics. Raise InputError if `settings.metric` is invalid for the task.

        If `is_surrogate` is True, the built-in model is audited even if the dataset has a user model.
        """
        self.dataset = dataset
        self.settings = settings
        self.fits = fits
        self.user_estimator = user_estimator
        self.is_surrogate = is_surrogate
        self.matrix = dataset.matrix
        self.task = dataset.task
        self.audited_model_name = USER_MODEL if dataset.has_user_model and not is_surrogate else settings.model
        valid_metrics = list_valid_metrics(
            self.task, dataset.output_kind, dataset.default_metric or self.task.default_metric
        )
        self.metric = METRICS[settings.metric] if settings.metric else valid_metrics[0]
        if self.metric not in valid_metrics:
            output_description = (
                "predicted labels" if dataset.output_kind == OutputKind.LABELS else "scores that only rank"
            )
            problem_description = output_description if self.metric in self.task.metrics else self.task.name
            raise InputError(
                f"metric={self.metric.name!r} does not suit {problem_description}. "
                f"The valid metrics are {format_list((metric.name for metric in valid_metrics), 10)}."
            )
        other_metrics = (metric for metric in self.task.metrics if metric in valid_metrics and metric != self.metric)
        self.metrics = (self.metric, *other_metrics)
        self.results = JobCache(fits.jobs.usage)
        self._runner = runner

    @property
    def positive_class_index(self) -> int | None:
        """The index of the positive class, or None for a regression."""
        return self.dataset.positive_index if self.dataset.classes else None

    @property
    def resolved_task_settings(self) -> dict[str, Any]:
        """The resolved `task` and `positive` settings. Inferring them from other rows could give other values."""
        classes = () if self.settings.has_event_definition else self.dataset.classes
        return {"task": self.task.name, "positive": classes[self.dataset.positive_index] if classes else None}

    @property
    def resolved_settings(self) -> Settings:
        """The settings, with the inferred task and positive class made explicit."""
        return replace(self.settings, **self.resolved_task_settings)

    def adapt_settings_to_table(self, new_table: Table) -> Settings:
        """Return the resolved settings, restricted to the columns of `new_table`.

        In a multiclass task, an inferred positive class that does not occur in `new_table` is reset.
        """
        settings = self.resolved_settings.restrict_to_columns(new_table.column_names)
        if len(self.dataset.classes) > 2 and settings.target in new_table.column_names:
            has_positive_class = match_selectors(new_table.frame[settings.target], [str(settings.positive)]).any()
            return settings if has_positive_class else replace(settings, positive=self.settings.positive)
        return settings

    def start_analysis[R](
        self, analysis: Callable[..., R], *arguments: Hashable, handle: JobHandle | None = None
    ) -> Job[R]:
        """Start `analysis(self, *arguments)` as a background job, or return its existing job."""
        return self.results.start_job((analysis, arguments), partial(self._runner, self, analysis, arguments), handle)

    def get_result[R](self, analysis: Callable[..., R], *arguments: Hashable) -> R:
        """Return the cached result of `analysis(self, *arguments)`, computing it or waiting for it if necessary."""
        result: R = self.results.get_or_compute((analysis, arguments), partial(self._runner, self, analysis, arguments))
        return result

    def get_finished_result[R](self, analysis: Callable[..., R], *arguments: Hashable) -> R | None:
        """Return the cached result of `analysis(self, *arguments)`, or None if it has not finished. Never blocks."""
        result: R | None = self.results.get_results().get((analysis, arguments))
        return result

    def derive_context(self, changes: Mapping[str, Any]) -> AnalysisContext:
        """Return a context for the same training rows, with `changes` applied to the settings.

        It shares the fit cache, and its results are not recorded in the audit.
        """
        return self.get_result(_build_derived_context, self.settings.apply_changes(changes))

    def get_settings_error(self, changes: Mapping[str, Any]) -> str | None:
        """Return the message of the InputError that applying `changes` to the settings raises, or None."""
        try:
            self.derive_context(changes)
        except InputError as error:
            return str(error)
        return None

    @property
    def needs_surrogate(self) -> bool:
        """Whether the data checks need a built-in model, as the audited one cannot be refitted with new settings."""
        return not self.has_capability(Capability.BUILT_IN)

    @property
    def surrogate_context(self) -> AnalysisContext:
        """A context that audits the built-in model on the same dataset; this context if it already does."""
        return self.get_result(_build_surrogate_context) if self.needs_surrogate else self

    def clear_failures(self) -> None:
        """Evict failed jobs and incomplete results, in derived contexts too, so that the next request retries them."""
        self.fits.jobs.evict_failed_jobs()
        self.results.evict_failed_jobs()
        for key, result in self.results.get_results().items():
            if isinstance(result, AnalysisContext):
                result.clear_failures()
            elif not is_complete(result):
                self.results.evict_jobs([key])

    @property
    def model_names(self) -> list[str]:
        """The names of all models but the challengers. Without features, the only built-in one is the constant."""
        built_in_names = (
            (*TREE_MODELS, CONSTANT_MODEL, *ESTIMATOR_MODELS) if self.dataset.features else (CONSTANT_MODEL,)
        )
        return [self.audited_model_name, *built_in_names] if self.needs_surrogate else list(built_in_names)

    @property
    def is_estimator_missing(self) -> bool:
        """Whether the audit is of a user's estimator that is not loaded, as when a saved audit is reopened."""
        return bool(self.dataset.estimator and not self.user_estimator)

    def get_model(self, name: str | None = None) -> Model:
        """Return the model called `name`, by default the audited model."""
        name = name or self.audited_model_name
        if name == USER_MODEL:
            return self._user_model
        if name in self.dataset.challengers:
            return ScoreColumnModel(self.dataset, self.matrix, self.fits, self.dataset.challengers[name], self.settings)
        if name == CONSTANT_MODEL:
            return ConstantModel(self.dataset, self.matrix, self.fits)
        if name in TREE_MODELS:
            return self.get_tree_model(name)
        return self._build_estimator_model(name, self.settings)

    def build_model(self, settings: Settings) -> Model:
        """Return the built-in model that `settings` select, with their hyperparameters, on this context's matrix."""
        if settings.model in ESTIMATOR_MODELS:
            return self._build_estimator_model(settings.model, settings)
        spec = build_model_spec(settings.model, settings, self.task, self.dataset.default_leaf_size)
        return TreeModel(self.dataset, self.matrix, self.fits, spec, cache_trees=False)

    def _build_estimator_model(self, name: str, settings: Settings) -> Model:
        """Return the linear model or gradient boosting. Only `settings.model` gets the user's hyperparameters."""
        spec = built_in.EstimatorSpec(settings.model_seed)
        if name == settings.model:
            spec = replace(spec, max_depth=settings.max_depth, class_weight=settings.class_weight)
        return built_in.ESTIMATOR_MODEL_TYPES[name](self.dataset, self.matrix, self.fits, spec)

    def has_capability(self, capability: Capability, model_name: str | None = None) -> bool:
        """Return whether the model (by default the audited one) has any of the flags in `capability`."""
        return bool(capability & self.get_model(model_name).capabilities)

    def start_cv(self, model_name: str | None = None) -> Job[CvResult]:
        """Start cross-validating the model (by default the audited one), and return the job."""
        return self.get_model(model_name).start_cross_validation()

    def get_fold_scores(self, model_name: str | None = None) -> Scores:
        """Return the fold scores of the model (by default the audited one) by metric name.

        Unlike `start_cv`, this does not require the curves, which no page shows for a derived context.
        """
        return self.get_model(model_name).start_cv_scoring().result().scores

    def start_oob(self, model_name: str | None = None) -> Job[OobScores]:
        """Start out-of-bag scoring of the model (by default the audited one), and return the job."""
        return self.get_model(model_name).start_oob_scoring()

    def get_tree_model(self, model_name: str | None = None) -> TreeModel:
        """Return a built-in tree model, by default `settings.tree_model`. Only the audited model caches its trees."""
        is_audited = (model_name or self.settings.tree_model) == self.audited_model_name
        return TreeModel(self.dataset, self.matrix, self.fits, self.get_model_spec(model_name), cache_trees=is_audited)

    def get_model_spec(self, model_name: str | None = None) -> ModelSpec:
        """Return the hyperparameters of a built-in tree model, by default `settings.tree_model`."""
        return build_model_spec(
            model_name or self.settings.tree_model, self.settings, self.task, self.dataset.default_leaf_size
        )

    @cached_property
    def _user_model(self) -> Model:
        """The user's model, backed by either precomputed score columns or an estimator."""
        dataset = self.dataset
        if dataset.score_columns:
            return ScoreColumnModel(dataset, self.matrix, self.fits, dataset.score_columns, self.settings)
        assert dataset.estimator
        return EstimatorModel(dataset, self.matrix, self.fits, dataset.estimator, self.settings, self.user_estimator)


def _run_without_recording(
    context: AnalysisContext, analysis: Callable[..., Any], arguments: tuple[Hashable, ...]
) -> Any:
    """Call `analysis` without recording its result in the audit. This is the runner of derived contexts."""
    return analysis(context, *arguments)


def _build_derived_context(context: AnalysisContext, settings: Settings) -> AnalysisContext:
    """Build a context for the training rows of `context` under `settings`, sharing its fit cache."""
    table = context.dataset.table
    dataset = build_dataset(build_plan_on_train_rows(context.dataset, table, settings), table, settings)
    return AnalysisContext(
        dataset, settings, context.fits, _run_without_recording, context.user_estimator, context.is_surrogate
    )


def _build_surrogate_context(context: AnalysisContext) -> AnalysisContext:
    """Build a copy of `context` that audits the built-in model in place of the user's model."""
    return AnalysisContext(context.dataset, context.settings, context.fits, _run_without_recording, is_surrogate=True)
