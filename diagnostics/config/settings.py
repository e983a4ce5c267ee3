"""User configuration: read options, audit settings and the decision threshold rule."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Annotated, Any

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.options import (
    PLAN,
    VERDICT,
    BooleanOption,
    CharacterOption,
    ChoiceOption,
    ColumnMultiValueOption,
    ColumnValueOption,
    CountOrFractionOption,
    FloatOption,
    IntegerOption,
    StringListOption,
    StringOption,
    from_keywords,
    get_field_defaults,
    get_field_options,
    validate_fields,
)
from diagnostics.errors import InputError
from diagnostics.formatting import format_list, format_names, quote_name
from diagnostics.metrics import METRICS

TREE_MODELS = ("tree", "bagging", "forest", "extra-trees")
ESTIMATOR_MODELS = ("linear", "boosting")
BUILT_IN_MODELS = (*TREE_MODELS, *ESTIMATOR_MODELS)
CONSTANT_MODEL = "constant"
USER_MODEL = "yours"  # a column of scores, or an estimator
CHALLENGER_PREFIX = "challenger:"  # followed by a column's name, it is the name of a model
MODEL_LABELS = {
    USER_MODEL: "your model",
    "tree": "decision tree",
    "bagging": "bagging",
    "forest": "random forest",
    "extra-trees": "Extra-Trees",
    "constant": "constant baseline",
    "linear": "linear model",
    "boosting": "gradient boosting",
}
_MODELS_WITHOUT_ARTICLE = (USER_MODEL, "bagging", "extra-trees", "boosting")
TASKS = ("classification", "regression")
FEATURE_ENCODINGS = ("auto", "ordinal")
SPLITS = ("auto", "random", "blocks")
SCORE_DIRECTIONS = ("higher", "lower")
CRITERIA = ("gini", "entropy")
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "spaces": " "}
DECIMAL_MARKS = {"point": ".", "comma": ","}
DATE_ORDERS = ("day-first", "month-first", "year-first")
THRESHOLD_RULES = (
    "best_f1",
    "max_fpr",
    "min_recall",
    "min_precision",
    "costs",
    "capacity",
    "manual",
    "model_threshold",
)
_MAX_SEED = 2**32 - 1  # the largest random_state that scikit-learn accepts
HYPERPARAMETERS = ("max_features", "min_samples_leaf", "max_depth", "max_samples", "class_weight", "criterion")
_HYPERPARAMETERS_BY_MODEL = {"linear": ("class_weight",), "boosting": ("max_depth", "class_weight")}
EVENT_SETTINGS = ("event", "event_above", "event_below")
_TUNABLE_HYPERPARAMETERS = ("max_features", "min_samples_leaf", "max_depth")


def is_challenger(model_name: str) -> bool:
    return model_name.startswith(CHALLENGER_PREFIX)


def format_model_label(model_name: str) -> str:
    """Return a model's name for display, such as "random forest"."""
    if is_challenger(model_name):
        return f"challenger {quote_name(model_name.removeprefix(CHALLENGER_PREFIX))}"
    return MODEL_LABELS[model_name]


def format_model_with_article(model_name: str) -> str:
    """Return a model's name as used within a sentence, such as "the random forest"."""
    return ("" if model_name in _MODELS_WITHOUT_ARTICLE else "the ") + format_model_label(model_name)


def _parse_label_order(order: str | Iterable[object]) -> tuple[str, ...]:
    """Convert a comma-separated string or an iterable to a tuple of stripped labels."""
    labels = order.split(",") if isinstance(order, str) else order
    return tuple(str(label).strip() for label in labels)


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for how a file is parsed. None means that the value is detected from the file."""

    encoding: Annotated[str | None, StringOption(metavar="NAME", help="such as utf-8 or cp1252")] = None
    separator: Annotated[
        str | None,
        CharacterOption(
            SEPARATORS, allows_unnamed=True, metavar="CHAR", help="a character, or comma, semicolon, tab, bar or spaces"
        ),
    ] = None
    sheet: Annotated[str | None, StringOption(metavar="NAME", help="of a workbook")] = None
    header_row: Annotated[int | None, IntegerOption(0, 1000, help="counted from 1; 0 for no header")] = None
    units_rows: Annotated[int | None, IntegerOption(0, 1000, help="rows to skip under the header")] = None
    footer_rows: Annotated[int | None, IntegerOption(0, 1000, help="rows to skip at the foot")] = None
    decimal: Annotated[str | None, CharacterOption(DECIMAL_MARKS, metavar="MARK", help="point or comma")] = None
    date_order: Annotated[str | None, ChoiceOption(DATE_ORDERS)] = None
    kinds: Annotated[
        tuple[tuple[str, str], ...],
        ColumnValueOption(
            partial(ChoiceOption(tuple(ColumnKind)).validate_value, "kind"),
            flag="kind",
            metavar="COL=KIND",
            help=", ".join(ColumnKind),
        ),
    ] = ()
    orders: Annotated[
        tuple[tuple[str, tuple[str, ...]], ...],
        ColumnValueOption(
            _parse_label_order, flag="order", metavar="COL=A,B,C", help="a category's labels, from low to high"
        ),
    ] = ()
    missing: Annotated[tuple[str, ...], StringListOption(metavar="WORD", help="also read this as missing")] = ()
    not_missing: Annotated[tuple[str, ...], StringListOption(metavar="WORD", help="keep this as a word")] = ()
    keep_case: Annotated[
        tuple[str, ...], StringListOption(metavar="COL", help="keep labels apart that differ only by case")
    ] = ()
    skip_damaged: Annotated[bool, BooleanOption(help="leave out rows with too many or too few fields")] = False

    def __post_init__(self) -> None:
        validate_fields(self)


@dataclass(frozen=True)
class Settings:
    """The settings of one audit. None means a value inferred from the data, or the model's default."""

    target: Annotated[
        str,
        StringOption(metavar="COL", help="the column to predict (required, but for a saved audit)", invalidates=PLAN),
    ]
    task: Annotated[str | None, ChoiceOption(TASKS, invalidates=PLAN, depends_on=("target", *EVENT_SETTINGS))] = None
    positive: Annotated[
        str | None,
        StringOption(
            metavar="LABEL",
            help="the class to flag (the rarest)",
            display_name="the positive class",
            invalidates=PLAN,
            depends_on=("target", "task", *EVENT_SETTINGS),
        ),
    ] = None
    metric: Annotated[
        str | None,
        ChoiceOption(
            METRICS, help="the main metric (roc_auc, r2 or a deviance)", depends_on=("target", "task", *EVENT_SETTINGS)
        ),
    ] = None
    event: Annotated[
        tuple[str, ...],
        StringListOption(
            metavar="LABEL",
            help="predict whether the target is one of these",
            display_name="the event",
            invalidates=PLAN,
            depends_on=("target",),
        ),
    ] = ()
    event_above: Annotated[
        float | None,
        FloatOption(
            metavar="X",
            help="predict whether the target is above this",
            display_name="the cut-off above",
            invalidates=PLAN,
            depends_on=("target",),
        ),
    ] = None
    event_below: Annotated[
        float | None,
        FloatOption(
            metavar="X",
            help="predict whether the target is below this",
            display_name="the cut-off below",
            invalidates=PLAN,
            depends_on=("target",),
        ),
    ] = None
    weight: Annotated[
        str | None,
        StringOption(
            metavar="COL",
            help="sample weights, for every fit and score; never a feature",
            display_name="the weight column",
            invalidates=PLAN,
        ),
    ] = None
    exposure: Annotated[
        str | None,
        StringOption(
            metavar="COL",
            help="the time or size that the target is proportional to; models fit the rate",
            display_name="the exposure column",
            invalidates=PLAN,
            depends_on=("target",),
        ),
    ] = None
    drop_rows: Annotated[
        tuple[tuple[str, str], ...],
        ColumnMultiValueOption(
            str,
            metavar="COL=VALUE",
            help="leave out the rows with this value, or in a range such as 10..20, ..17 or 2024-01-01..",
            display_name="the rows left out",
            invalidates=PLAN,
        ),
    ] = ()
    model_scores: Annotated[
        tuple[str, ...],
        StringListOption(
            metavar="COL",
            help="audit these predictions; once for each class when there are more than two",
            display_name="the model's scores",
            invalidates=PLAN,
            depends_on=("target",),
        ),
    ] = ()
    score_direction: Annotated[
        str | None,
        ChoiceOption(
            SCORE_DIRECTIONS,
            help="which scores go with the positive class (as the training rows show)",
            display_name="the scores' direction",
            invalidates=PLAN,
            depends_on=("target", "model_scores", "positive", *EVENT_SETTINGS),
        ),
    ] = None
    challenger_scores: Annotated[
        tuple[str, ...],
        StringListOption(
            metavar="COL",
            help="another model's predictions, to compare with the audited model's; repeatable",
            display_name="the challengers",
            invalidates=PLAN,
            depends_on=("target",),
        ),
    ] = ()
    protected: Annotated[
        tuple[str, ...],
        StringListOption(
            metavar="COL",
            help="never a feature; errors are compared across its levels",
            display_name="the protected columns",
            invalidates=PLAN,
        ),
    ] = ()
    exclude: Annotated[
        tuple[str, ...],
        StringListOption(
            metavar="COL", help="leave a column out", display_name="the columns left out", invalidates=PLAN
        ),
    ] = ()
    keep: Annotated[
        tuple[str, ...],
        StringListOption(
            metavar="COL",
            help="put back a column that is left out by default",
            display_name="the columns put back",
            invalidates=PLAN,
        ),
    ] = ()
    sentinels: Annotated[
        tuple[tuple[str, float], ...],
        ColumnMultiValueOption(
            float,
            flag="sentinel",
            metavar="COL=NUMBER",
            help="a code for missing",
            display_name="the codes for missing",
            invalidates=PLAN,
        ),
    ] = ()
    group: Annotated[
        str | None,
        StringOption(
            metavar="COL",
            help="keep each group on one side of every split",
            display_name="the group column",
            invalidates=PLAN,
        ),
    ] = None
    group_stem: Annotated[
        int | None,
        IntegerOption(
            1,
            9,
            help="group by the label less its last N parts: 1 puts S01_3 in S01",
            display_name="the groups' stem",
            invalidates=PLAN,
            depends_on=("group",),
        ),
    ] = None
    time: Annotated[
        str | None,
        StringOption(
            metavar="COL", help="split forward along this column", display_name="the time column", invalidates=PLAN
        ),
    ] = None
    split: Annotated[
        str,
        ChoiceOption(SPLITS, help="auto keeps duplicates together; blocks, neighbouring rows too", invalidates=PLAN),
    ] = "auto"
    drop_near_copies: Annotated[
        bool,
        BooleanOption(
            help="leave out rows that were made from others", display_name="the near-duplicates", invalidates=PLAN
        ),
    ] = False
    feature_encoding: Annotated[
        str,
        ChoiceOption(
            FEATURE_ENCODINGS,
            help="auto adds calendar features and target-encodes many-label categories; ordinal does neither",
            display_name="the feature encoding",
            invalidates=PLAN,
        ),
    ] = "auto"
    folds: Annotated[int, IntegerOption(2, 50, invalidates=PLAN)] = 5
    test_size: Annotated[float, FloatOption(0, 0.5, display_name="the test share", invalidates=PLAN)] = 0.2
    test_column: Annotated[
        str | None,
        StringOption(metavar="COL", help="it marks the test rows", display_name="the test column", invalidates=PLAN),
    ] = None
    test_value: Annotated[
        tuple[str, ...],
        StringListOption(
            metavar="VALUE",
            help="of the test rows in that column, or a range (test, holdout, oot, 1 or yes)",
            display_name="the test rows' mark",
            invalidates=PLAN,
            depends_on=("test_column",),
        ),
    ] = ()
    sample_rows: Annotated[
        int | None, IntegerOption(1, help="audit a random sample", display_name="the sample of rows", invalidates=PLAN)
    ] = None
    seed: Annotated[int, IntegerOption(0, _MAX_SEED, help="of the splits and shuffles", invalidates=PLAN)] = 42
    model: Annotated[str, ChoiceOption(BUILT_IN_MODELS, help="the audited model")] = "forest"
    trees: Annotated[int, IntegerOption(1, 10_000, help="of every ensemble")] = 200
    max_features: Annotated[
        int | float | str | None,
        CountOrFractionOption(
            ("sqrt", "log2", "all"), help="a count, a share, sqrt, log2 or all", depends_on=("model",)
        ),
    ] = None
    min_samples_leaf: Annotated[int | None, IntegerOption(1, help="1, or larger under a deviance")] = None
    max_depth: Annotated[int | None, IntegerOption(1)] = None
    max_samples: Annotated[float | None, FloatOption(0.001, 1, help="of the rows, drawn for each tree")] = None
    class_weight: Annotated[str | None, ChoiceOption(("balanced",), display_name="the class weights")] = None
    criterion: Annotated[str, ChoiceOption(CRITERIA)] = "gini"
    extra_trees_bootstrap: Annotated[bool, BooleanOption(help="give Extra-Trees an OOB score")] = False
    model_seed: Annotated[int, IntegerOption(0, _MAX_SEED, display_name="the models' seed")] = 0
    known: Annotated[
        tuple[str, ...],
        StringListOption(
            metavar="COL", help="it is known at prediction time", invalidates=VERDICT, depends_on=("target",)
        ),
    ] = ()
    same_subjects: Annotated[
        tuple[str, ...],
        StringListOption(
            metavar="COL",
            help="the model will meet only the subjects, or the period, that it has seen",
            invalidates=VERDICT,
        ),
    ] = ()
    scores_held_out: Annotated[
        bool,
        BooleanOption(
            help="the model's and the challengers' scores were made on rows that they had not seen",
            invalidates=VERDICT,
            depends_on=("model_scores", "challenger_scores"),
        ),
    ] = False
    # Whether the hyperparameters or the features were selected on the rows that score them.
    tuned: Annotated[bool, BooleanOption(flag=None, display_name="tuned settings")] = False

    def __post_init__(self) -> None:
        """Validate each field, then raise InputError for incompatible combinations."""
        validate_fields(self)
        if self.split != "auto" and (self.group or self.time):
            raise InputError(f"split={self.split!r} would ignore the group or time column. Use split='auto'.", "split")
        if self.group_stem and not self.group:
            raise InputError(f"group_stem={self.group_stem} requires a group column (--group).")
        if self.target in (self.group, self.time):
            raise InputError(f"target={self.target!r} cannot also be the group or time column. Choose another column.")
        if self.target in (self.test_column, *self.score_column_names, *self.protected):
            raise InputError(
                f"target={self.target!r} cannot also be in model_scores, challenger_scores, protected or test_column. "
                "Choose another column."
            )
        if shared_names := [name for name in self.challenger_scores if name in self.model_scores]:
            raise InputError(
                f"{format_names(shared_names)} cannot be in both model_scores and challenger_scores. "
                "Remove it from one.",
                "challenger_scores",
            )
        self._validate_weighting_columns()
        event_settings = [name for name in EVENT_SETTINGS if getattr(self, name) not in (None, ())]
        if len(event_settings) > 1:
            raise InputError(f"{format_list(event_settings)} each define the event. Set only one.", "event")
        if event_settings and self.task == "regression":
            raise InputError(
                f"{event_settings[0]} defines a binary target, which conflicts with task='regression'. Remove one.",
                "event",
            )
        if self.test_value and not self.test_column:
            raise InputError(f"test_value={list(self.test_value)} requires test_column (--test-column).", "test_column")
        for name in list_unsupported_hyperparameters(self.model):
            if (value := getattr(self, name)) != get_field_defaults(Settings)[name]:
                raise InputError(f"{name}={value!r} does not apply to model={self.model!r}. Remove it.", name)

    def _validate_weighting_columns(self) -> None:
        """Raise InputError if the weight or exposure column has another role, or an exposure is set for classes."""
        for role, other_role in (("weight", "exposure"), ("exposure", "weight")):
            other_columns = (self.target, getattr(self, other_role), *self.score_column_names)
            if (name := getattr(self, role)) and name in other_columns:
                raise InputError(
                    f"{role}={name!r} cannot also be the target, the {other_role} or the model's scores. "
                    "Choose another column.",
                    role,
                )
        if self.exposure and (self.task == "classification" or self.has_event_definition):
            raise InputError(
                f"exposure={self.exposure!r} needs a count or an amount as the target, not classes. "
                "Remove it, or make it the weight (--weight).",
                "exposure",
            )

    @property
    def tree_model(self) -> str:
        """The tree model that stands for the audit in analyses of trees: `model`, or else the random forest."""
        return self.model if self.model in TREE_MODELS else "forest"

    @property
    def score_column_names(self) -> tuple[str, ...]:
        """The columns that hold the predictions of the audited model or of a challenger."""
        return (*self.model_scores, *self.challenger_scores)

    @property
    def has_event_definition(self) -> bool:
        return any(getattr(self, name) not in (None, ()) for name in EVENT_SETTINGS)

    @property
    def derives_features(self) -> bool:
        """Whether a column may give other model features than its ordinal code."""
        return self.feature_encoding == "auto"

    @property
    def referenced_columns(self) -> list[str]:
        """The column names that appear in any setting, possibly with duplicates."""
        options = get_field_options(Settings)
        values = [getattr(self, name) for name, option in options.items() if option.takes_column_names]
        items = [item for value in values for item in (value if isinstance(value, tuple) else [value])]
        return [item[0] if isinstance(item, tuple) else item for item in items if item is not None]

    def list_scoring_changes(self, previous: Settings) -> list[str]:
        """Return the names of the settings that differ from `previous` and can change a score, not only the verdict."""
        scoring_names = [name for name, option in get_field_options(Settings).items() if option.invalidates != VERDICT]
        return [name for name in scoring_names if getattr(self, name) != getattr(previous, name)]

    def restrict_to_columns(self, column_names: list[str]) -> Settings:
        """Return a copy without the per-column remedies and answers for columns that are not in `column_names`.

        A column can be absent because, for example, a leaking feature was removed from the source file.
        """
        restricted: dict[str, Any] = {
            field: tuple(name for name in getattr(self, field) if name in column_names)
            for field in ("exclude", "keep", "known", "same_subjects", "challenger_scores")
        }
        return replace(self, sentinels=tuple(pair for pair in self.sentinels if pair[0] in column_names), **restricted)

    def build_exclusion_changes(self, columns: Sequence[str]) -> dict[str, Any]:
        """Return the setting changes that add `columns` to `exclude` and remove them from `keep`."""
        return {"exclude": [*self.exclude, *columns], "keep": [name for name in self.keep if name not in columns]}

    def apply_changes(self, changes: Mapping[str, Any]) -> Settings:
        """Return a copy with `changes` applied, and the settings that depend on them reset to their defaults."""
        return from_keywords(Settings, merge_setting_changes(vars(self), changes))

    def list_plan_changes(self, previous: Settings) -> list[str]:
        """Return the setting names that differ from `previous` and invalidate the plan (rows, features, splits)."""
        options = get_field_options(Settings)
        return [name for name in self.list_scoring_changes(previous) if options[name].invalidates == PLAN]


def list_unsupported_hyperparameters(model_name: str) -> list[str]:
    """Return the hyperparameter settings that the built-in model `model_name` does not have."""
    return [name for name in HYPERPARAMETERS if name not in _HYPERPARAMETERS_BY_MODEL.get(model_name, HYPERPARAMETERS)]


def merge_setting_changes(current: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `current` updated with `changes`, with the settings that depend on a changed one reset to their defaults.

    For example, a new target resets the positive class, and a new model resets tuned hyperparameters.
    """
    changed_names = {
        name
        for name, value in changes.items()
        if _convert_list_to_tuple(value) != _convert_list_to_tuple(current.get(name))
    }
    stale_names = _list_dependent_settings(changed_names)
    if "target" in changed_names:
        stale_names += [
            role for role in ("group", "time", "test_column", "weight") if current[role] == changes["target"]
        ]
        changes = {"protected": [name for name in current["protected"] if name != changes["target"]], **changes}
    if changed_names.intersection(EVENT_SETTINGS):
        stale_names += EVENT_SETTINGS  # the event definitions are mutually exclusive
    stale_names += _list_dependent_settings(set(stale_names))
    if "model" in changed_names:
        stale_names += list_unsupported_hyperparameters(changes["model"])
    if "model" in changed_names and current["tuned"]:
        stale_names += _TUNABLE_HYPERPARAMETERS
        if not current["exclude"]:  # excluded features may have been selected on the same rows, and stay excluded
            stale_names.append("tuned")
    return {**current, **{name: get_field_defaults(Settings)[name] for name in stale_names}, **changes}


def _list_dependent_settings(names: set[str]) -> list[str]:
    """Return the names of the settings that depend directly on any of the settings `names`."""
    return [name for name, option in get_field_options(Settings).items() if names.intersection(option.depends_on)]


def _convert_list_to_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def list_column_dependent_settings() -> set[str]:
    """Return the names of the settings that take column names, and of the settings that depend on those."""
    column_settings = {name for name, option in get_field_options(Settings).items() if option.takes_column_names}
    return column_settings.union(_list_dependent_settings(column_settings))


def get_setting_display_name(name: str) -> str:
    """Return the name of a setting for use in messages, or `name` itself if it has no display name."""
    option = get_field_options(Settings).get(name)
    return option.display_name if option and option.display_name else name


@dataclass(frozen=True)
class Remedy:
    """Setting changes that a finding or a page recommends, with the label of the button that applies them."""

    label: str
    changes: dict[str, Any]


@dataclass(frozen=True)
class ThresholdRule:
    """A rule for selecting the decision threshold.

    `value` is a fraction, except for "costs" (false negative cost over false positive cost) and "manual" (a threshold).
    """

    kind: str = "best_f1"
    value: float = 0.5
    requires_confidence: bool = True
    label: str | None = None  # the class to flag when there are more than two
    positive_share: float | None = None  # the prevalence in deployment, if sampling changed it in the table
    min_accuracy: float | None = None  # of the multiclass routing rule, which applies in addition to `kind`

    def __post_init__(self) -> None:
        ChoiceOption(THRESHOLD_RULES).validate_value("the threshold rule", self.kind)
        value_options = {"costs": FloatOption(0, 1e9), "manual": FloatOption(), "model_threshold": FloatOption()}
        value_options.get(self.kind, FloatOption(0, 1)).validate_value(self.kind, self.value)
        if self.positive_share is not None:
            FloatOption(1e-7, 0.9999).validate_value("positive_share", self.positive_share)
        if self.min_accuracy is not None:
            FloatOption(0, 1).validate_value("min_accuracy", self.min_accuracy)

    @property
    def selects_one_class(self) -> bool:
        """Whether the user chose a class to flag, or a rule other than the default for flagging it."""
        return self.label is not None or self.kind not in ("best_f1", "model_threshold")

    def apply_keywords(self, **keywords: Any) -> ThresholdRule:
        """Return a copy updated from the keyword arguments of the public API.

        These are at most one rule, such as max_fpr=0.05 or costs=(false_alarm, miss), and optionally `label`,
        `positive_share`, `min_accuracy` and `plain`, which turns `requires_confidence` off.
        """
        rule, plain = self, keywords.pop("plain", None)
        if "label" in keywords:
            label = keywords.pop("label")
            rule = replace(rule, label=None if label is None else str(label))
        if "positive_share" in keywords:
            rule = replace(rule, positive_share=keywords.pop("positive_share"))
        if "min_accuracy" in keywords:
            rule = replace(rule, min_accuracy=keywords.pop("min_accuracy"), requires_confidence=True)
        values_by_kind = {kind: value for kind, value in keywords.items() if value is not None}
        if len(values_by_kind) > 1:
            raise InputError(f"Choose one threshold rule, not {format_list(values_by_kind)}.")
        for kind, value in values_by_kind.items():
            rule = replace(rule, kind=kind, value=_parse_rule_value(kind, value), requires_confidence=True)
        if plain is not None:
            rule = replace(rule, requires_confidence=not BooleanOption().validate_value("plain", plain))
        return rule


def _parse_rule_value(kind: str, value: Any) -> Any:
    """Convert the keyword argument of the rule `kind` to `ThresholdRule.value`.

    A pair of costs becomes their ratio. True, which selects a rule that takes no value, becomes the default.
    """
    if kind in ("best_f1", "model_threshold") and value is True:
        return ThresholdRule.value
    if kind != "costs":
        return value
    costs = tuple(value) if isinstance(value, Iterable) else ()
    if len(costs) != 2 or not all(isinstance(cost, Real) and float(cost) > 0 for cost in costs):
        raise InputError(f"costs must be two numbers above 0, (false_alarm, miss), not {value!r}.")
    return costs[1] / costs[0]
