"""Resource limits. The environment variable FOREST_AUDIT_<NAME> overrides each default."""

import os
from dataclasses import dataclass

from diagnostics.errors import InputError

MEGABYTE = 1_000_000


@dataclass(frozen=True)
class Limit:
    """A non-negative integer limit that is read from the environment on every use."""

    name: str
    default: int
    unit: str
    remedy: str = ""  # advice for the error message
    option: str | None = None  # the setting that the remedy changes

    @property
    def environment_variable(self) -> str:
        return f"FOREST_AUDIT_{self.name}"

    @property
    def value(self) -> int:
        """The limit from the environment variable, or else the default."""
        text = os.environ.get(self.environment_variable, str(self.default))
        if not text.isdecimal():
            raise InputError(f"{self.environment_variable} must be a non-negative integer, not {text!r}.")
        return int(text)

    def validate_amount(self, amount: float, subject: str) -> None:
        """Raise InputError if `amount` exceeds the limit. `subject`, such as "The file", starts the message."""
        if amount > self.value:
            raise InputError(
                f"{subject} is over the limit of {self.value:,} {self.unit}. "
                f"{self.remedy}, or raise {self.environment_variable}.",
                self.option,
            )


FILE_SIZE = Limit("MAX_FILE_MB", 200, "MB", "Save fewer rows or columns, or compress it with gzip")
UNPACKED_SIZE = Limit("MAX_UNPACKED_MB", 1000, "MB once decompressed", "Save fewer rows or columns")
ROW_COUNT = Limit("MAX_ROWS", 2_000_000, "rows", "Save a random sample of the rows")
COLUMN_COUNT = Limit("MAX_COLUMNS", 2000, "columns", "Save only the columns that the model would use")
CLASS_COUNT = Limit("MAX_CLASSES", 100, "classes", "Merge the rare classes, or pick another target or task")
WORKING_MEMORY = Limit("WORKING_MB", 8000, "MB of memory", "Audit a sample of the rows (--sample-rows)", "sample_rows")
TREE_CACHE = Limit("TREE_CACHE_MB", 400, "MB")
TOTALS_CACHE = Limit("TOTALS_CACHE_MB", 250, "MB")
AUDIT_CACHE = Limit("HELD_MB", 2000, "MB")
STORE_SIZE = Limit("STORE_MB", 5000, "MB on disk")
STORE_DAYS = Limit("STORE_DAYS", 0, "days")  # 0 keeps every audit
STORE_EVICTION = Limit("STORE_EVICT", 0, "")  # 1 deletes the least recently visited audits from a full store
IDLE_MINUTES = Limit("IDLE_MINUTES", 24 * 60, "minutes")
