"""The statement of which training data an exported model holds. It needs no fit."""

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.core.audit import Audit
from diagnostics.formatting import format_names
from diagnostics.models.model import Capability
from diagnostics.reading.numbers import NUMERIC_MISSING_TOKENS


def describe_training_data(audit: Audit, max_name_count: int = 5) -> str:
    """Return a paragraph that lists the training labels, values and statistics in the exported archive.

    Each list of columns names at most `max_name_count` of them.
    """
    features, is_encoded = audit.dataset.features, bool(audit.context.get_model().target_encoding)
    columns_by_content = {
        "every training label of {}": [feature.name for feature in features if feature.categories is not None],
        "the smoothed mean target of each label of {}, which can reveal the target of a rare label's rows": [
            feature.name for feature in features if feature.is_target_encoded and is_encoded
        ],
        "every distinct training value of {}": [
            feature.name for feature in features if feature.rank_values is not None
        ],
        "the values of {}, from any row, that were read as missing": [
            feature.name
            for feature in features
            if feature.kind != ColumnKind.CATEGORY
            and set(map(str.lower, audit.table.get_column(feature.name).read_as_missing)) - NUMERIC_MISSING_TOKENS
        ],
    }
    contents = [
        "the column names and class labels" if audit.dataset.classes else "the column names",
        *(text.format(format_names(names, max_name_count)) for text, names in columns_by_content.items() if names),
        *([] if audit.dataset.classes else ["the interval bounds at a few held-out predictions"]),
        _describe_parameters(audit),
    ]
    return (
        "The exported model holds training labels or statistics of them, so share it as you would the data. "
        f"It has {'; '.join(contents[:-1])}; and {contents[-1]}."
    )


def _describe_parameters(audit: Audit) -> str:
    """Return a phrase for what the fitted estimator itself stores."""
    if audit.context.has_capability(Capability.TREE_SPEC):
        statistic = "class fractions" if audit.dataset.classes else "mean target"
        return f"each tree node's split, row count and {statistic} (a leaf of one row gives that row's target)"
    if audit.context.has_capability(Capability.TREES):
        return "bin edges from each feature's training values, and each tree node's split, row count and fitted value"
    return "each numeric feature's median, mean and variance, and the fitted coefficient of each feature and label"
