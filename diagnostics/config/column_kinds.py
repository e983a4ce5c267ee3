"""Identifiers and labels of the kinds of column."""

from diagnostics.config.enums import StringEnum


class ColumnKind(StringEnum):
    """The type that a column is parsed as. The values are those of `--kind`."""

    NUMBER = "number"
    CATEGORY = "category"
    DATE = "date"
    TEXT = "text"


COLUMN_KIND_LABELS = {
    ColumnKind.NUMBER: "number",
    ColumnKind.CATEGORY: "category",
    ColumnKind.DATE: "date",
    ColumnKind.TEXT: "text",
}
