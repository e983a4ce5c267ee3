"""Option types, which define a setting's command-line flag, help, valid values and what it invalidates."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from difflib import get_close_matches
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar, cast, get_type_hints

from diagnostics.errors import InputError
from diagnostics.formatting import format_exact_number, format_list

# The stage that changing a setting invalidates. Invalidating a stage also invalidates the later ones.
PLAN, RESULTS, VERDICT = "plan", "results", "verdict"
MAX_INTEGER = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Option:
    """Metadata and validation for one field of a configuration dataclass, attached with `Annotated`."""

    _: KW_ONLY
    help: str = ""
    flag: str | None = ""  # "" derives the flag from the field name; None means no flag
    metavar: str | None = None
    display_name: str = ""  # the name in messages, if it differs from the field name
    invalidates: str = RESULTS
    depends_on: tuple[str, ...] = ()  # the setting is reset to its default when one of these changes
    expected: ClassVar[str] = "a string"  # the type of its values, for an error message

    @property
    def takes_column_names(self) -> bool:
        return (self.metavar or "").startswith("COL")

    def validate_value(self, name: str, value: Any) -> Any:
        """Return `value` in its stored form, or raise InputError that names the setting `name`."""
        return value

    def get_argparse_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments for `ArgumentParser.add_argument`."""
        return {"metavar": self.metavar}


@dataclass(frozen=True, eq=False)
class BooleanOption(Option):
    expected = "True or False"

    def validate_value(self, name: str, value: Any) -> bool:
        if value not in (True, False):
            raise InputError(f"{name} must be True or False, not {value!r}.")
        return bool(value)

    def get_argparse_keywords(self) -> dict[str, Any]:
        return {"action": "store_true"}


@dataclass(frozen=True, eq=False)
class StringOption(Option):
    def validate_value(self, name: str, value: Any) -> str:
        """Convert a scalar to a string (4.0 becomes "4"), or raise InputError for a collection."""
        if isinstance(value, Collection) and not isinstance(value, str):
            raise InputError(f"{name} must be a single value, not a {type(value).__name__}.")
        return format_exact_number(value) if isinstance(value, float) else str(value)


@dataclass(frozen=True, eq=False)
class StringListOption(Option):
    expected = "a string or a list of strings"

    def validate_value(self, name: str, value: Any) -> tuple[str, ...]:
        """Convert a scalar or an iterable to a tuple of unique strings, in order."""
        values = [value] if isinstance(value, str | Real) else value
        return tuple(dict.fromkeys(map(str, values)))

    def get_argparse_keywords(self) -> dict[str, Any]:
        return {"action": "append", "metavar": self.metavar}


@dataclass(frozen=True, eq=False)
class ChoiceOption(Option):
    choices: Collection[str]

    def validate_value(self, name: str, value: Any) -> Any:
        if value not in self.choices:
            raise InputError(f"{name} must be one of {', '.join(map(repr, self.choices))}, not {value!r}.")
        return value

    def get_argparse_keywords(self) -> dict[str, Any]:
        return {"choices": self.choices}


@dataclass(frozen=True, eq=False)
class CharacterOption(Option):
    """A single character, specified literally or by a name such as "tab"."""

    characters_by_name: Mapping[str, str]
    allows_unnamed: bool = False  # whether characters outside `characters_by_name` are valid

    def validate_value(self, name: str, value: Any) -> Any:
        """Return the character that `value` is or names, or raise InputError if it is not allowed."""
        character = self.characters_by_name.get(value, value)
        if not self.allows_unnamed:
            return ChoiceOption(self.characters_by_name.values()).validate_value(name, character)
        if len(character.encode()) != 1 or character in '"\r\n':
            character_names = format_list(self.characters_by_name)
            raise InputError(f"{name} must be one character, or one of {character_names}, not {value!r}.")
        return character


@dataclass(frozen=True, eq=False)
class IntegerOption(Option):
    min_value: int
    max_value: int = MAX_INTEGER

    def validate_value(self, name: str, value: Any) -> int:
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        if not (is_integer and self.min_value <= int(value) <= self.max_value):
            raise InputError(f"{name} must be an integer from {self.min_value} to {self.max_value:,}, not {value!r}.")
        return int(value)

    def get_argparse_keywords(self) -> dict[str, Any]:
        return {"type": int, "metavar": "N"}


@dataclass(frozen=True, eq=False)
class FloatOption(Option):
    min_value: float = -math.inf
    max_value: float = math.inf

    def validate_value(self, name: str, value: Any) -> float:
        is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
        if not (is_number and self.min_value <= float(value) <= self.max_value):
            raise InputError(f"{name} must be between {self.min_value:g} and {self.max_value:g}, not {value!r}.")
        return float(value)

    def get_argparse_keywords(self) -> dict[str, Any]:
        return {"type": float, "metavar": self.metavar or "SHARE"}


@dataclass(frozen=True, eq=False)
class ColumnValueOption(Option):
    """(column name, value) pairs, which may be passed as a dictionary."""

    converter: Callable[[Any], Any]
    expected = "a dictionary from column names to valid values"

    def validate_value(self, name: str, value: Any) -> tuple[tuple[str, Any], ...]:
        """Convert a mapping or pairs to a tuple of (column name, value) pairs, applying `converter` to each value."""
        pairs = value.items() if isinstance(value, Mapping) else value
        return tuple((str(column), self.converter(raw_value)) for column, raw_value in pairs)

    def get_argparse_keywords(self) -> dict[str, Any]:
        def parse_pair(text: str) -> tuple[str, Any]:
            """Parse a COLUMN=VALUE argument into the column name and the converted value."""
            # The last "=" separates them, unless it is part of a label such as "<=50K".
            if not (match := re.fullmatch(r"(.*)(?<![<>])=(.*)", text, re.DOTALL) or re.fullmatch(r"(.*)=(.*)", text)):
                raise ArgumentTypeError(f"expected {self.metavar}, not {text!r}")
            try:
                return match[1], self.converter(match[2])
            except ValueError as error:
                raise ArgumentTypeError(str(error)) from error

        return {"type": parse_pair, "action": "append", "metavar": self.metavar}


@dataclass(frozen=True, eq=False)
class ColumnMultiValueOption(ColumnValueOption):
    """(column name, value) pairs, where a dictionary may map a column to a list of values."""

    def validate_value(self, name: str, value: Any) -> tuple[tuple[str, Any], ...]:
        """Return unique (column name, value) pairs, with one pair for each item of a column's list."""
        if isinstance(value, Mapping):
            value = [
                (column, item)
                for column, items in value.items()
                for item in StringListOption().validate_value(name, items)
            ]
        return tuple(dict.fromkeys(super().validate_value(name, value)))


@dataclass(frozen=True, eq=False)
class CountOrFractionOption(Option):
    named_values: tuple[str, ...]

    def validate_value(self, name: str, value: Any) -> int | float | str:
        """Return a positive integer, a fraction up to 1 or one of `named_values`, or raise InputError."""
        if isinstance(value, float):
            return FloatOption(0.0001, 1).validate_value(f"{name}, as a fraction of the features,", value)
        if not isinstance(value, str):
            return IntegerOption(1).validate_value(name, value)
        if value not in self.named_values:
            raise InputError(
                f"{name} must be a count, a fraction or one of {', '.join(self.named_values)}, not {value!r}."
            )
        return value

    def get_argparse_keywords(self) -> dict[str, Any]:
        return {"type": parse_count_or_fraction, "metavar": "V"}


def parse_count_or_fraction(text: str) -> int | float | str:
    """Parse "7" as an int, "0.3" as a float and "none" as "all". Return other text, such as "sqrt", unchanged."""
    if text.isdecimal():
        return int(text)
    try:
        return float(text)
    except ValueError:
        return "all" if text.lower() == "none" else text


@cache
def get_field_options(config_class: type) -> dict[str, Option]:
    """Return the Option that annotates each field of `config_class`, by field name."""
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(config_class, include_extras=True).items()}


@cache
def get_field_defaults(config_class: type) -> dict[str, Any]:
    return {field.name: field.default for field in fields(config_class) if field.default is not MISSING}


def validate_fields(config: object) -> None:
    """Validate and normalize each field of a frozen dataclass in place. None is replaced by the field's default."""
    config_class: type = type(config)
    defaults = get_field_defaults(config_class)
    for name, option in get_field_options(config_class).items():
        value = getattr(config, name)
        object.__setattr__(config, name, defaults.get(name) if value is None else _validate_field(option, name, value))


def _validate_field(option: Option, name: str, value: Any) -> Any:
    """Return `value` as validated by `option`. Any failure raises InputError with its `option` set to `name`."""
    try:
        return option.validate_value(name, value)
    except InputError as error:
        raise InputError(str(error), name) from None
    except TypeError, ValueError, AttributeError:
        raise InputError(f"{name} must be {option.expected}, not {value!r}.", name) from None


def from_keywords[T](config_class: type[T], keywords: Mapping[str, Any]) -> T:
    """Construct the dataclass `config_class`. An unknown keyword raises InputError with the closest field name."""
    field_names = [field.name for field in fields(cast(Any, config_class))]
    for name in keywords.keys() - field_names:
        matches = get_close_matches(name, field_names, 1)
        raise InputError(f"There is no option {name!r}." + (f" Did you mean {matches[0]!r}?" if matches else ""))
    return config_class(**keywords)
