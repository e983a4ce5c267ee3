"""Build, resolve and cache the analysis requests of one audit."""

import threading
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any

from diagnostics.analyses import refit_mismatch
from diagnostics.analyses.context import AnalysisContext, is_complete
from diagnostics.checks.changes.earlier_audit import ReviewedAudit
from diagnostics.config.settings import CONSTANT_MODEL
from diagnostics.config.versions import get_installed_versions
from diagnostics.core.catalogue import CATALOGUE, CORE_STEPS, ENTRIES_BY_FUNCTION, CatalogueEntry, ReportPlacement
from diagnostics.core.record import AnalysisRequest, Record, VersionedResult
from diagnostics.data.dataset import Dataset, build_dataset
from diagnostics.data.target import find_class_index
from diagnostics.errors import InputError, MissingEstimatorError
from diagnostics.formatting import format_list
from diagnostics.models.fit_cache import FitCache
from diagnostics.models.model import UserEstimator
from diagnostics.models.resource_estimates import validate_audit_size
from diagnostics.runtime.jobs import Job, JobHandle
from diagnostics.views.view import View

_REVIEW_PARAMETERS = ("label", "rule", "level", "share", "opened", "is_test_clean")


class _ResultRecorder:
    """Execute analyses, and store the results of the persisted ones in the Record."""

    def __init__(self, record: Record, is_loaded: bool) -> None:
        self.record = record
        self.is_loaded = is_loaded
        self.has_refitted = False
        self._lock = threading.Lock()

    def __call__(self, context: AnalysisContext, analysis: Callable[..., Any], arguments: tuple[Hashable, ...]) -> Any:
        """Run `analysis`, and return its result. Store the result in the Record if it is complete and persisted."""
        entry = ENTRIES_BY_FUNCTION.get(analysis)
        is_refit = self.is_loaded and entry is not None and entry.requires_fit
        if is_refit:
            validate_audit_size(context.matrix, context.settings)
        value = analysis(context, *arguments)
        with self._lock:
            self.has_refitted |= is_refit
            if entry and entry.is_persisted and is_complete(value):
                result = VersionedResult(value, get_installed_versions())
                self.record.results = self.record.results | {AnalysisRequest(entry.name, arguments): result}
        return value


class AnalysisRunner:
    """Resolve requests for the catalogue's analyses against one Record. Each result is computed once."""

    def __init__(
        self,
        record: Record,
        is_loaded: bool = False,
        fits: FitCache | None = None,
        dataset: Dataset | None = None,
        user_estimator: UserEstimator | None = None,
    ) -> None:
        """Create the analysis context, and fill its cache with the results in `record`.

        `is_loaded` means that those results came from a file, which holds no fitted model. `fits` and `dataset` are
        shared with the audit that this one is derived from.
        """
        self.record = record
        self.is_loaded = is_loaded
        self.dataset = dataset or build_dataset(record.plan, record.table, record.settings)
        self._recorder = _ResultRecorder(record, is_loaded)
        self.context = AnalysisContext(
            self.dataset, record.settings, fits or FitCache(), self._recorder, user_estimator
        )
        for (name, arguments), result in record.results.items():
            self.context.results.put_result((CATALOGUE[name].function, arguments), result.value)

    # Building requests

    def build_request(self, name: str, **overrides: Any) -> AnalysisRequest:
        """Build a request for the analysis `name`. Arguments not in `overrides` default to the audit's."""
        if not isinstance(name, str) or name not in CATALOGUE:
            raise InputError(f"There is no result {name!r}. The results are {format_list(CATALOGUE, len(CATALOGUE))}.")
        entry, model = CATALOGUE[name], self._resolve_model_name(overrides.pop("model", None))
        if reason := self.get_skip_reason(name, model):
            raise InputError(reason)
        defaults = self._get_default_arguments(model, overrides.pop("label", None))
        accepted_defaults = {key: value for key, value in defaults.items() if key in entry.signature.parameters}
        entry.validate_arguments(overrides)
        arguments = entry.signature.bind(**accepted_defaults | overrides)
        arguments.apply_defaults()
        return AnalysisRequest(name, arguments.args)

    def _get_default_arguments(self, model: str, label: object) -> dict[str, Any]:
        """Return the arguments that the audit supplies to any analysis with such a parameter."""
        review = self.record.review
        return {
            "model": model,
            "share": review.rule.positive_share,
            "label": self.get_class_index(label),
            "rule": review.rule,
            "level": review.interval_level,
            "opened": self.is_test_set_open,
            "is_test_clean": not self.record.holdout_log.list_changes_since_opened(self.record.evaluation_config),
            "may_fit": self._is_new_or_stored("partial_dependence"),
        }

    def refresh_request(self, request: AnalysisRequest) -> AnalysisRequest:
        """Rebuild `request` with the current class, threshold rule, interval level and test set state."""
        arguments = zip(CATALOGUE[request.name].signature.parameters, request.arguments, strict=True)
        overrides = {name: value for name, value in arguments if name not in _REVIEW_PARAMETERS}
        return self.build_request(request.name, **overrides)

    def get_primary_analysis_name(self, step: str) -> str:
        """Return the name of the analysis with which `step`, one of the catalogue's STEPS, opens."""
        return self._list_headline_entries(step)[0].name

    def list_headline_analysis_names(self, step: str) -> list[str]:
        """Return the applicable analyses that a summary of `step` shows: any that lead it, then the primary one."""
        return [entry.name for entry in self._list_headline_entries(step) if self.is_included_in_outputs(entry.name)]

    def _list_headline_entries(self, step: str) -> list[CatalogueEntry]:
        task_name = self.dataset.task.name
        entries = [entry for entry in CATALOGUE.values() if entry.step == step and entry.task in (None, task_name)]
        leading_entries = [entry for entry in entries if entry.lead_condition(self.context)]
        return leading_entries + [entry for entry in entries if entry.placement == ReportPlacement.PRIMARY]

    def build_primary_requests(self, steps: Iterable[str]) -> list[AnalysisRequest]:
        """Build a request for each analysis in the summaries of `steps`."""
        return [self.build_request(name) for step in steps for name in self.list_headline_analysis_names(step)]

    def build_verdict_table_requests(self) -> list[AnalysisRequest]:
        """Build the requests for the two tables that follow the verdict, if the outputs include them."""
        names = ("feature_ablation", "split_scores")
        return [self.build_request(name) for name in names if self.is_included_in_outputs(name)]

    def build_reported_request(self, name: str) -> AnalysisRequest:
        """Build a request for the analysis `name`. Unless it is primary, it has the arguments last viewed, if any."""
        is_primary = CATALOGUE[name].placement == ReportPlacement.PRIMARY
        viewed_request = None if is_primary else self.record.viewed_requests.get(name)
        return self.refresh_request(viewed_request) if viewed_request else self.build_request(name)

    @property
    def model_names(self) -> list[str]:
        """The names that a request's `model` may take: every model except the constant."""
        return [name for name in self.context.model_names if name != CONSTANT_MODEL]

    def _resolve_model_name(self, model: str | None) -> str:
        """Validate `model` and return it, or the audited model's name if it is None."""
        if model not in (None, *self.model_names):
            raise InputError(f"The model must be one of {format_list(self.model_names)}, not {model!r}.")
        return model or self.context.audited_model_name

    def get_class_index(self, label: object = None) -> int | None:
        """Return the index of the class `label`, by default the one that the rule flags. None for regression."""
        selected = self.record.review.rule.label if label is None else str(label)
        if not self.dataset.classes:
            return None
        return self.dataset.positive_index if selected is None else find_class_index(self.dataset.classes, selected)

    @property
    def is_test_set_open(self) -> bool:
        return self.record.holdout_log.is_open(self.dataset.test_set_digest)

    # Applicability

    def get_skip_reason(self, name: str, model: str | None = None) -> str | None:
        """Return a one-line reason why the analysis `name` cannot run, or None if it can."""
        entry = CATALOGUE[name]
        if reason := entry.get_skip_reason(self.context, self.is_test_set_open, model):
            return reason
        if not self.context.is_estimator_missing or model not in (None, self.context.audited_model_name):
            return None
        stored = {request.name for request in self.record.results}
        is_available = name in stored or (not entry.requires_fit and stored.issuperset(self._list_dependencies(entry)))
        return None if is_available else str(MissingEstimatorError())

    def is_applicable(self, name: str) -> bool:
        """Return whether the analysis `name` can run on the audited model."""
        return self.get_skip_reason(name) is None

    def is_included_in_outputs(self, name: str) -> bool:
        """Return whether the analysis `name` applies, and the report, the JSON and the summary should have it."""
        entry = CATALOGUE[name]
        is_omitted = entry.is_optional_on_load and not self._is_new_or_stored(name)
        return self.is_applicable(name) and entry.is_reported(self.context, self.record.review.rule) and not is_omitted

    def _is_new_or_stored(self, name: str) -> bool:
        """Return False if the audit was reopened without a result of `name`, which would then need a refit."""
        return not self.is_loaded or any(request.name == name for request in self.record.results)

    def can_resolve_without_fit(self, request: AnalysisRequest) -> bool:
        """Return whether the result of `request`, or each result that it is computed from, is cached."""
        entry = CATALOGUE[request.name]
        if entry.is_persisted or entry.requires_fit:
            return self.get_cached_result(request) is not None
        return all(
            self.is_applicable(name) and self.get_cached_result(self.build_request(name))
            for name in self._list_dependencies(entry)
        )

    def _list_dependencies(self, entry: CatalogueEntry) -> list[str]:
        """Return the names of the analyses whose results `entry` is computed from."""
        if self.is_test_set_open:
            return [entry.source_analysis, "held_out", "test"]
        return [entry.source_analysis, "held_out"] if self.record.settings.protected else [entry.source_analysis]

    # Resolving requests

    def start_request(self, request: AnalysisRequest, handle: JobHandle | None = None) -> Job[Any]:
        """Start `request` in the background. The job runs until `handle` is released."""
        return self.context.start_analysis(self._prepare_request(request), *request.arguments, handle=handle)

    def resolve_request(self, request: AnalysisRequest) -> Any:
        """Return the result of `request`, computing it if it is not cached."""
        return self.context.get_result(self._prepare_request(request), *request.arguments)

    def get_result(self, name: str, **overrides: Any) -> Any:
        """Build a request for the analysis `name`, and return its result."""
        return self.resolve_request(self.build_request(name, **overrides))

    def get_cached_result(self, request: AnalysisRequest) -> Any:
        """Return the result of `request` if it is cached, and otherwise None."""
        return self.context.get_finished_result(CATALOGUE[request.name].function, *request.arguments)

    def _prepare_request(self, request: AnalysisRequest) -> Callable[..., Any]:
        """Log the test set draw, evict a non-persisted analysis's other results, and return the analysis function."""
        entry, results = CATALOGUE[request.name], self.context.results
        self.record.holdout_log.record_draw(self.dataset.test_set_digest, self.record.evaluation_config)
        if not entry.is_persisted:
            cache_key = (entry.function, request.arguments)
            results.evict_jobs([key for key in results.get_results() if key[0] is entry.function and key != cache_key])
        return entry.function

    def build_view(self, request: AnalysisRequest) -> View:
        """Resolve `request`, and build the view of its result."""
        refit_mismatch.has_refit_mismatch(self.context)  # waits for the comparison, on which a view's wording depends
        return CATALOGUE[request.name].build_view(self.resolve_request(request), self.context)

    def mark_viewed(self, request: AnalysisRequest) -> None:
        """Record `request` for inclusion in the report, unless its analysis is always reported."""
        entry = CATALOGUE[request.name]
        is_always_reported = entry.is_required_in_report and entry.step in CORE_STEPS
        if entry.step and not is_always_reported and self.record.viewed_requests.get(request.name) != request:
            self.record.viewed_requests = self.record.viewed_requests | {request.name: request}

    # Comparing two audits

    def build_changes_since_request(self, reference: AnalysisRunner) -> AnalysisRequest:
        """Build the request that compares this audit with the earlier audit of `reference`."""
        return self.build_request(
            "since", reference=reference._build_reviewed_audit(), current=self._build_reviewed_audit()
        )

    def build_changes_until_request(self, current: AnalysisRunner) -> AnalysisRequest:
        """Build the request that compares the later audit of `current` with this one."""
        return self.build_request(
            "since", reference=self._build_reviewed_audit(), current=current._build_reviewed_audit()
        )

    def _build_reviewed_audit(self) -> ReviewedAudit:
        """Return the context and review as one side of a comparison. Raise InputError if there is no verdict."""
        if reason := self.get_skip_reason("verdict"):
            raise InputError(reason)
        review = self.record.review
        return ReviewedAudit(self.context, review.rule, review.interval_level, self.is_test_set_open, review.accepted)

    # Checking refits against stored results

    def record_refit(self) -> None:
        """Note that a caller fits the model outside the catalogue, so that a loaded audit checks its stored results."""
        self._recorder.has_refitted |= self.is_loaded

    def build_refit_check_request(self) -> AnalysisRequest | None:
        """Return the request that checks refits against stored results, or None until a loaded audit has refitted."""
        stored_checks = [request for request in self.record.results if request.name == "refit"]
        if stored_checks or not self._recorder.has_refitted or self.context.is_estimator_missing:
            return next(iter(stored_checks), None)
        is_reproducible = all(result.is_reproducible for result in self.record.results.values())
        return self.build_request("refit", stored_score=self._stored_score, ties_may_differ=not is_reproducible)

    def get_refit_caution(self) -> str | None:
        """Return a caution if the refits fail to reproduce the stored results."""
        request = self.build_refit_check_request()
        return self.resolve_request(request).caution if request else None

    def list_refit_cautions(self) -> list[str]:
        """Return a caution if the refits fail to reproduce the user's estimator, and one for stored results."""
        mismatch = refit_mismatch.REFIT_MISMATCH_CAUTION if refit_mismatch.has_refit_mismatch(self.context) else None
        return [caution for caution in (mismatch, self.get_refit_caution()) if caution]

    @cached_property
    def _stored_score(self) -> float | None:
        """The first score in the Record. Results are in insertion order, so stored ones precede recomputed ones."""
        for (name, _), result in self.record.results.items():
            if name == "findings":
                return float(result.value.score.mean)
            if name == "models":
                return float(result.value.audited_score)
        return None
