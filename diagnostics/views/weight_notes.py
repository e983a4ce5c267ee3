"""The note that states which figures of a view are weighted."""

from diagnostics.config.settings import Settings
from diagnostics.data.weights import get_weighting_columns
from diagnostics.formatting import format_names


def describe_weighted_figures(settings: Settings, subject: str, caveat: str = "Counts of rows are not.") -> str:
    """Return a note that `subject`, a plural noun phrase, is weighted, or "" if the audit has no weights."""
    column_names = list(get_weighting_columns(settings).values())
    return f"{subject} are weighted by {format_names(column_names)}. {caveat}" if column_names else ""
