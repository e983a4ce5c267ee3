"""Infer the kind and the direction of the columns that hold a model's predictions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from diagnostics.config import limits
from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import Settings
from diagnostics.data.row_selection import match_selectors
from diagnostics.data.target import Target, factorize_labels
from diagnostics.data.unscored import MAX_LABEL_TO_CLASS_LIMIT_RATIO, find_unscored_values, is_unscored
from diagnostics.errors import InputError
from diagnostics.formatting import format_list, format_names, quote_name
from diagnostics.metrics import Array, OutputKind
from diagnostics.reading.table import Table
from diagnostics.tasks import Classification

_OPTION = "model_scores"
_PROBABILITY_TOLERANCE = 0.01  # allows for probabilities rounded to two decimals
_MIN_REVERSAL_Z_SCORE = 2  # the conventional two standard errors


@dataclass(frozen=True)
class RankingScore:
    """A score column that only ranks the rows. After multiplying by `sign`, higher means more likely positive."""

    name: str
    sign: int
    is_labels: bool = False  # the score is an indicator of the predicted class


@dataclass(frozen=True)
class ScoreColumns:
    """How to convert score columns to predictions: as `value * factor + offset`, or by `class_codes` for labels."""

    columns: tuple[str, ...]  # one for each output
    factor: float = 1
    offset: float = 0
    ranking: RankingScore | None = None
    has_probabilities: bool = False
    class_codes: tuple[tuple[str, int], ...] = ()  # each label and its class, if the column holds predicted labels
    class_count: int = 0  # of the target, in that case
    unscored_values: tuple[str, ...] = ()

    @property
    def output_kind(self) -> OutputKind:
        if self.class_codes:
            return OutputKind.LABELS
        return OutputKind.RANKING if self.ranking else OutputKind.VALUES

    def extract_predictions(self, frame: pd.DataFrame) -> Array:
        """Return the predictions in `frame`, of shape (n_rows, n_outputs), with NaN for a row that has no score."""
        if self.class_codes:
            return self._encode_labels(frame[self.columns[0]])
        values = frame[list(self.columns)].to_numpy(float, na_value=np.nan) * self.factor + self.offset
        values[is_unscored(frame, self.columns, self.unscored_values)] = np.nan
        if not self.has_probabilities:
            return np.asarray(values)
        if out_of_range_count := int((np.abs(values - 0.5) > 0.5 + _PROBABILITY_TOLERANCE).any(axis=1).sum()):
            raise InputError.from_summary(
                f"{format_names(self.columns)} held probabilities in the audited rows, but is outside 0 to 1 in "
                f"{out_of_range_count:,} of these {len(frame):,}",
                "Give the scores on one scale.",
                _OPTION,
            )
        return np.asarray(values.clip(0, 1))

    def _encode_labels(self, values: pd.Series) -> Array:
        """Convert predicted labels to indicator outputs, or NaN if unscored. An unknown label raises InputError."""
        indices, labels = factorize_labels(values)
        code_by_label = dict(self.class_codes)
        if unknown := [label for label in labels if label not in (*code_by_label, *self.unscored_values)]:
            raise InputError.from_summary(
                f"{quote_name(values.name)} predicts {format_names(unknown)}, "
                f"and held only {format_names(code_by_label, 12)} in the audited table",
                "Write the labels as that table does.",
                _OPTION,
            )
        codes = np.array([*(code_by_label.get(label, -1) for label in labels), -1])[indices]
        return np.where(codes[:, None] < 0, np.nan, Classification(self.class_count).to_target_outputs(codes))

    def describe_interpretation(self, classes: tuple[str, ...], is_challenger: bool = False) -> str:
        """Return a sentence that tells the user how the score columns are interpreted."""
        subject, verb = ("A challenger", "is") if is_challenger else ("Your model", "is audited by")
        if len(self.columns) > 1:
            pairs = (
                f"{quote_name(name)} of {quote_name(label)}" for name, label in zip(self.columns, classes, strict=True)
            )
            return f"{subject}'s probabilities are {format_list(pairs, 12)}."
        interpretation = "its predictions"
        if self.class_codes:
            renamed = [
                f"{quote_name(label)} for {quote_name(classes[code])}"
                for label, code in self.class_codes
                if label != classes[code]
            ]
            interpretation = "its predicted labels" + (f", with {format_list(renamed)}" if renamed else "")
        elif self.ranking:
            direction = "higher" if self.ranking.sign > 0 else "lower"
            interpretation = f"a ranking: the {direction} the score, the likelier {quote_name(classes[1])}"
        elif classes:
            interpretation = f"its probability of {quote_name(classes[self.factor > 0])}"
            interpretation += "" if self.factor > 0 else f", so 1 minus it is shown, for {quote_name(classes[1])}"
        return f"{subject} {verb} {quote_name(self.columns[0])}, read as {interpretation}."


def infer_score_columns(table: Table, train: pd.DataFrame, target: Target, settings: Settings) -> ScoreColumns:
    """Infer from the `train` rows whether `model_scores` holds labels, probabilities, rankings or predicted values."""
    unscored_values = find_unscored_values(table, settings.target, settings.model_scores)
    label_column = _infer_label_column(table, train, target, settings, unscored_values)
    score_columns = label_column or _infer_numeric_columns(table, train, target, settings)
    return replace(score_columns, unscored_values=unscored_values)


def holds_labels(table: Table, train: pd.DataFrame, target: Target, settings: Settings) -> bool:
    """Return whether `model_scores` is one column of predicted class labels."""
    unscored_values = find_unscored_values(table, settings.target, settings.model_scores)
    return _infer_label_column(table, train, target, settings, unscored_values) is not None


def _infer_label_column(
    table: Table, train: pd.DataFrame, target: Target, settings: Settings, unscored_values: tuple[str, ...]
) -> ScoreColumns | None:
    """Interpret a single score column as predicted class labels. Return None if it does not hold labels."""
    name, class_count = settings.model_scores[0], len(target.classes)
    if (
        len(settings.model_scores) > 1
        or not class_count
        or table.get_column(name).distinct > MAX_LABEL_TO_CLASS_LIMIT_RATIO * limits.CLASS_COUNT.value
    ):
        return None
    _, all_labels = factorize_labels(table.frame[name][: table.primary_row_count])
    labels = [label for label in all_labels if label not in unscored_values]
    codes = _match_label_names(labels, train[settings.target], target)
    is_matched_by_name = codes is not None and not settings.score_direction
    is_numeric = table.get_column(name).kind == ColumnKind.NUMBER
    is_binary = len(labels) == class_count == 2 and (not is_numeric or labels == ["0", "1"])
    if is_binary and not is_matched_by_name:
        is_second_label = pd.Series(match_selectors(train[name], labels[1:]).astype(float))
        sign = _find_direction(is_second_label, target.y, settings, min_standard_errors=0)
        codes = dict(zip(labels, (0, 1)[::sign], strict=True))
    if codes is None:
        return None
    ranking = RankingScore(name, 1, is_labels=True)
    return ScoreColumns((name,), ranking=ranking, class_codes=tuple(codes.items()), class_count=class_count)


def _match_label_names(labels: list[str], target_values: pd.Series, target: Target) -> dict[str, int] | None:
    """Map each of `labels` to its class code, ignoring case. Return None unless all occur in `target_values`.

    An event definition can map several labels to one class.
    """
    indices, target_labels = factorize_labels(target_values)
    class_codes = target.y[np.unique(indices, return_index=True)[1]].tolist()
    code_by_label = dict(zip((label.casefold() for label in target_labels), class_codes, strict=True))
    if not all(label.casefold() in code_by_label for label in labels):
        return None
    return {label: code_by_label[label.casefold()] for label in labels}


def _infer_numeric_columns(table: Table, train: pd.DataFrame, target: Target, settings: Settings) -> ScoreColumns:
    """Interpret numeric score columns as class probabilities, a binary score or regression predictions.

    Raise InputError if a column is not finite and numeric, or if the number of columns does not suit the target.
    """
    columns = [table.get_column(name) for name in settings.model_scores]
    for column in columns:
        if column.kind != ColumnKind.NUMBER or column.infinite_count:
            raise InputError(
                "The model's scores must be finite numbers or labels of the target, "
                f"and {quote_name(column.name)} holds other values. Pick another column, or set its kind (--kind).",
                _OPTION,
            )
    class_count = len(target.classes)
    if class_count > 2 and len(columns) != class_count:
        raise InputError(
            f"This target needs one column of probabilities for each of its {class_count} classes, or one that holds "
            f"only its labels, {format_names(target.classes, 12)} (--model-scores).",
            _OPTION,
        )
    factor = 0.01 if class_count and all(column.unit == "%" for column in columns) else 1
    values = train[list(settings.model_scores)].astype(float) * factor
    if class_count <= 2 and len(columns) > 1 and not (len(columns) == class_count and _sums_to_one(values)):
        raise _build_several_models_error(settings)
    if len(columns) > 1:
        ordered_names = _order_columns_by_class(values, target)
        return ScoreColumns(ordered_names[-target.task.output_count :], factor, has_probabilities=True)
    if class_count:
        return _infer_binary_score(values.iloc[:, 0], factor, target.y, settings)
    return ScoreColumns(settings.model_scores)


def _sums_to_one(values: pd.DataFrame) -> bool:
    """Return whether each row of `values` is a probability distribution, allowing for rounding."""
    tolerance = _PROBABILITY_TOLERANCE * values.shape[1]
    return bool(values.min(axis=None) >= 0 and np.allclose(values.sum(axis=1), 1, atol=tolerance))


def _build_several_models_error(settings: Settings) -> InputError:
    """Return the error for `model_scores` that come from several models, with a remedy that compares those."""
    champion, *challengers = settings.model_scores
    changes = {"model_scores": [champion], "challenger_scores": [*challengers, *settings.challenger_scores]}
    return InputError(
        f"{format_names(settings.model_scores)} look like the scores of {len(settings.model_scores)} models. Audit "
        "one, and compare the others with it as challengers (--challenger-scores).",
        _OPTION,
        ("Audit the first, with the others as challengers", changes),
    )


def validate_test_score_scale(score_columns: ScoreColumns, test: pd.DataFrame) -> None:
    """Raise InputError if the `test` rows' scores are on another scale than the training rows'.

    This runs during planning, because opening the test set cannot be undone.
    """
    try:
        score_columns.extract_predictions(test)
    except InputError as error:
        raise InputError(f"In the test set: {error}", _OPTION) from None


def _infer_binary_score(values: pd.Series, factor: float, y: Array, settings: Settings) -> ScoreColumns:
    """Interpret the score column of a binary target as a probability or a ranking, and infer its direction."""
    is_probability = values.between(0, 1).all() and values.nunique() > 2
    # A probability refers to the positive class, unless its correlation with `y` is significantly negative.
    sign = _find_direction(values, y, settings, min_standard_errors=_MIN_REVERSAL_Z_SCORE if is_probability else 0)
    if is_probability:
        return ScoreColumns(settings.model_scores, sign * factor, float(sign < 0), has_probabilities=True)
    return ScoreColumns(settings.model_scores, sign, ranking=RankingScore(str(values.name), sign))


def _find_direction(values: pd.Series, y: Array, settings: Settings, min_standard_errors: float) -> int:
    """Return -1 if lower `values` indicate the positive class, and otherwise 1.

    Unless `score_direction` is set, -1 requires a rank correlation with `y` more than `min_standard_errors` below 0.
    """
    if settings.score_direction:
        return -1 if settings.score_direction == "lower" else 1
    correlation = np.nan_to_num(values.rank().corr(pd.Series(y, values.index)))
    return -1 if correlation * np.sqrt(len(y)) < -min_standard_errors else 1


def _order_columns_by_class(values: pd.DataFrame, target: Target) -> tuple[str, ...]:
    """Return the names of the probability columns in class order. Raise InputError unless each row sums to 1.

    Columns are matched to classes by name suffix, or else so as to maximize each one's mean on the rows of its class.
    """
    if not _sums_to_one(values):
        raise InputError(
            f"{format_names(values.columns)} are not probabilities that add up to 1 in each row. "
            "Select one column of probabilities for each class (--model-scores).",
            _OPTION,
        )
    matches_by_class = [[name for name in values if _has_label_suffix(name, label)] for label in target.classes]
    matched_names = tuple(matches[0] for matches in matches_by_class if len(matches) == 1)
    if len(set(matched_names)) == len(target.classes):  # each class has one column, and no two share one
        return matched_names
    class_means = values.groupby(target.y).mean()
    return tuple(values.columns[linear_sum_assignment(class_means, maximize=True)[1]])


def _has_label_suffix(name: str, label: str) -> bool:
    """Return whether the column `name` ends with `label` as a separate token, ignoring case and punctuation."""
    prefix, match, suffix = name.casefold().rpartition(label.casefold())
    return bool(match) and not prefix[-1:].isalnum() and not any(map(str.isalnum, suffix))
