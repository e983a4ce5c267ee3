"""The dataclasses of a workspace. The field names of UIState, and of what it holds, are a stored format."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from diagnostics.config.pages import Page
from diagnostics.config.settings import ReadOptions, Settings
from diagnostics.core.audit import Audit
from diagnostics.core.holdout_log import EvaluationConfig
from diagnostics.models.model import UserEstimator


@dataclass(frozen=True, eq=False)
class Upload:
    """The name and content of a file supplied by the user."""

    name: str
    content: bytes

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


@dataclass(frozen=True, eq=False)
class AuditInputs:
    """The inputs of a new workspace. An estimator comes only from the command line or Python, never by upload."""

    upload: Upload
    setting_overrides: dict[str, Any] = field(default_factory=dict)
    test_upload: Upload | None = None
    user_estimator: UserEstimator | None = None
    previous_audit: Audit | None = None  # supplies the settings, threshold rule and answers
    read_options: ReadOptions | None = None  # by default, those of `previous_audit`


@dataclass(frozen=True)
class AppliedRemedy:
    """A remedy that was applied, with the settings that undo it."""

    label: str
    summary_before: str | None  # the score and the critical findings, if the checks had finished
    settings_before: Settings
    page_id: Page | None = None  # the page on which it was applied


@dataclass(frozen=True)
class SettingsSuggestion:
    """The configuration of an earlier audit with the same columns, offered for reuse."""

    audit_name: str
    evaluation_config: EvaluationConfig
    # The task and positive class that were inferred for that audit, which must not be inferred differently here.
    resolved_settings: dict[str, str | None] = field(default_factory=dict)


@dataclass
class UIState:
    """The dashboard state that is stored in addition to the audit's Record."""

    file_name: str = ""  # the name of the uploaded file
    read_options: ReadOptions = field(default_factory=ReadOptions)
    setting_values: dict[str, Any] = field(default_factory=dict)  # the settings as the controls show them, valid or not
    columns_key: str = ""  # the digest of the column names that `setting_values` apply to
    # Earlier setting values, for read options that gave other column names.
    setting_values_by_columns_key: dict[str, dict[str, Any]] = field(default_factory=dict)
    selections: dict[str, Any] = field(default_factory=dict)  # values of controls that only select what to display
    applied_remedies: tuple[AppliedRemedy, ...] = ()
    settings_suggestion: SettingsSuggestion | None = None
    copied_from: str | None = None  # the token of the workspace that this one is a copy of
