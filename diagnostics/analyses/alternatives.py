"""The models and settings that could replace the audited model."""

from dataclasses import dataclass, replace
from typing import Any

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.uncertainty import ScoreDifference
from diagnostics.config.options import get_field_defaults
from diagnostics.config.settings import HYPERPARAMETERS, Remedy, Settings, format_model_with_article, is_challenger
from diagnostics.models.model import Capability, Model

MAX_SHALLOW_DEPTH = 4  # the deepest tree that counts as simple: at most 16 leaves; a judgement
_DEFAULT_HYPERPARAMETERS = {name: get_field_defaults(Settings)[name] for name in HYPERPARAMETERS}


@dataclass(frozen=True)
class Candidate:
    """A challenger, or a built-in model with its default hyperparameters apart from any `max_depth`."""

    model: str
    max_depth: int | None = None

    @property
    def setting_changes(self) -> dict[str, Any]:
        """The changes of settings that make this the audited model."""
        return {"model": self.model, **_DEFAULT_HYPERPARAMETERS, "max_depth": self.max_depth}

    def format_name(self, audited_model_name: str) -> str:
        """Return the candidate's name as used within a sentence, such as "a tree of depth 2"."""
        if self.max_depth:
            return f"a tree of depth {self.max_depth}"
        name = format_model_with_article(self.model)
        return f"{name} with its default settings" if self.model == audited_model_name else name

    def build_remedy(self, context: AnalysisContext) -> Remedy | None:
        """Return the remedy that audits this candidate, or None if the audited model cannot be replaced."""
        if is_challenger(self.model):
            return build_challenger_remedy(context, self.model)
        if not context.has_capability(Capability.BUILT_IN):
            return None
        return Remedy(f"Audit {self.format_name(context.audited_model_name)}", self.setting_changes)


@dataclass(frozen=True)
class Alternative:
    """A candidate's cross-validated score on the main metric, and its paired difference from the audited model's."""

    candidate: Candidate
    score: float
    difference: ScoreDifference
    has_signal: bool  # whether it beats the constant baseline

    @property
    def is_clearly_better(self) -> bool:
        return self.difference.is_material_gain

    @property
    def may_differ_negligibly(self) -> bool:
        """Whether the interval of the difference reaches into the margin."""
        return self.difference.low <= self.difference.margin and self.difference.high >= -self.difference.margin


def build_challenger_remedy(context: AnalysisContext, model_name: str) -> Remedy | None:
    """Return the remedy that audits a challenger, against the audited scores if any. None with a user's estimator."""
    dataset = context.dataset
    if dataset.estimator:
        return None
    columns = dataset.challengers[model_name].columns
    audited_columns = dataset.score_columns.columns if dataset.score_columns else ()
    other_columns = [name for name in context.settings.challenger_scores if name not in columns]
    changes = {"model_scores": list(columns), "challenger_scores": [*audited_columns, *other_columns]}
    return Remedy("Audit the challenger", changes)


def build_variant_models(context: AnalysisContext) -> dict[Candidate, Model]:
    """Return the candidates that differ from a compared model in their settings.

    These are shallow trees, unless a tree is audited, and the audited model with its defaults if it has other settings.
    """
    if not context.dataset.features:
        return {}
    depths = () if context.audited_model_name == "tree" else range(1, MAX_SHALLOW_DEPTH + 1)
    candidates = [Candidate("tree", depth) for depth in depths]
    if context.has_capability(Capability.BUILT_IN) and has_custom_hyperparameters(context.settings):
        candidates.append(Candidate(context.audited_model_name))
    return {
        candidate: context.build_model(replace(context.settings, **candidate.setting_changes))
        for candidate in candidates
    }


def has_custom_hyperparameters(settings: Settings) -> bool:
    return any(getattr(settings, name) != default for name, default in _DEFAULT_HYPERPARAMETERS.items())
