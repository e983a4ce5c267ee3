"""Metadata of a user's estimator. A saved audit stores this, and never the estimator."""

from dataclasses import dataclass

from diagnostics.config.settings import Settings

FOREST, BOOSTER = "forest", "booster"  # a single tree is a forest of one


@dataclass(frozen=True)
class EstimatorMetadata:
    name: str
    description: str  # the class name and parameters
    task: str
    is_fitted: bool
    columns: tuple[str, ...]  # the columns that the estimator accepts, in its input order
    required_columns: tuple[str, ...]  # the estimator fails without these
    ignored_columns: tuple[str, ...]  # the first pipeline step drops these
    input_name_by_column: dict[str, str]  # the estimator's name for each table column
    is_ranking_only: bool  # outputs no probabilities
    ensemble_kind: str  # FOREST, BOOSTER or neither
    has_bootstrap: bool
    depth_parameter: str
    max_depth: int | None
    is_label_only: bool = False  # outputs neither probabilities nor scores
    has_positional_inputs: bool = False  # fitted on unnamed columns, so the table's order is assumed
    wrapper_name: str = ""  # the class of the search or calibration around its predictor
    takes_sample_weight: bool = True
    output_like_columns: tuple[str, ...] = ()  # those that appear to be a model's output

    def list_input_columns(self, settings: Settings) -> list[str]:
        """Return the columns passed to the estimator. Those with another role are omitted unless required."""
        restorable = {settings.group, settings.time, settings.test_column, *self.output_like_columns}
        reserved = {settings.weight, settings.exposure, *settings.challenger_scores, *settings.exclude}
        omitted = (restorable - set(settings.keep) | reserved) - set(self.required_columns)
        return [name for name in self.columns if name not in (*omitted, settings.target)]

    def list_masked_columns(self, settings: Settings) -> list[str]:
        """Return the columns that the user excluded but the estimator requires. Refits replace them with a constant."""
        return [name for name in self.required_columns if name in settings.exclude and name not in self.ignored_columns]

    def can_score_new_rows(self, settings: Settings) -> bool:
        """Return whether the fitted estimator itself, and not a refit, scores a test file and new rows."""
        return self.is_fitted and not self.list_masked_columns(settings)

    def list_used_columns(self, settings: Settings) -> list[str]:
        """Return the input columns that can affect predictions: those neither dropped by the estimator nor masked."""
        unused = {*self.ignored_columns, *self.list_masked_columns(settings)}
        return [name for name in self.list_input_columns(settings) if name not in unused]
