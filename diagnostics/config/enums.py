"""Base class of the identifiers that are stored, exported or compared by users' scripts."""

from enum import StrEnum


class StringEnum(StrEnum):
    """An identifier that equals its string value and prints as that string.

    Values are part of the saved format and the public JSON, so they never change, even where they read as English.
    Display text comes from a separate mapping.
    """

    def __repr__(self) -> str:
        return repr(self.value)
