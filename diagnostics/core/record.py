"""The Record: the complete state of an audit, as it is saved. It computes nothing."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from diagnostics.checks.acceptance import Acceptance
from diagnostics.config.settings import Settings, ThresholdRule
from diagnostics.core.holdout_log import EvaluationConfig, HoldoutLog
from diagnostics.data.plan import Plan
from diagnostics.reading.table import Table


class AnalysisRequest(NamedTuple):
    """An analysis, by its name in the catalogue, and its arguments."""

    name: str
    arguments: tuple[Hashable, ...] = ()


@dataclass(frozen=True, eq=False)
class VersionedResult:
    """The result of an analysis, with the package versions that computed it."""

    value: Any
    package_versions: dict[str, str]  # the versions of this product and its libraries
    is_reproducible: bool = True  # False if a refit may break ties between splits in another way


@dataclass
class Review:
    """The analyst's decisions and annotations. None of them affects a fit."""

    rule: ThresholdRule = field(default_factory=ThresholdRule)
    interval_level: float = 0.9
    notes: str = ""
    accepted: tuple[Acceptance, ...] = ()
    settings_from: str | None = None  # the earlier file whose settings were carried over
    # For the report's first page.
    title: str = ""
    purpose: str = ""
    owner: str = ""


COVER_FIELDS = ("title", "purpose", "owner")


@dataclass(eq=False)
class Record:
    """The state of an audit. Its dictionaries are replaced, never mutated, so it can be saved while results arrive."""

    table: Table
    plan: Plan
    settings: Settings
    review: Review = field(default_factory=Review)
    holdout_log: HoldoutLog = field(default_factory=HoldoutLog)
    results: dict[AnalysisRequest, VersionedResult] = field(default_factory=dict)
    viewed_requests: dict[str, AnalysisRequest] = field(default_factory=dict)  # the latest of each viewed analysis

    @property
    def evaluation_config(self) -> EvaluationConfig:
        review = self.review
        return EvaluationConfig(
            self.settings, self.table.options, review.rule, review.interval_level, self.plan.test_file_digest
        )
