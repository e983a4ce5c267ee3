"""Exceptions whose messages are shown to users."""

from typing import Any, Self


class InputError(ValueError):
    """A file or setting cannot be used. The message names the cause and the remedy."""

    summary = ""  # the cause alone, without a period; set by `from_summary`

    def __init__(
        self, message: str, option: str | None = None, suggested_remedy: tuple[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.option = option  # the setting or read option that can resolve the error
        self.suggested_remedy = suggested_remedy  # (button label, setting changes that the button applies)

    @classmethod
    def from_summary(cls, summary: str, details: str = "", option: str | None = None) -> Self:
        """Build an error whose message is the sentence `summary` and then `details`. Callers can quote `summary`."""
        error = cls(f"{summary}. {details}".rstrip(), option)
        error.summary = summary
        return error


class MissingEstimatorError(InputError):
    """A computation needs the user's estimator, but the audit was loaded without it."""

    def __init__(self) -> None:
        super().__init__(
            "A saved audit stores your model's predictions, not the estimator, which new results require. Open this "
            "audit with --estimator PATH, or in Python with estimator=."
        )


class UnsupportedDiagnosticError(InputError):
    """A diagnostic does not apply to the user's model. The audit's other results remain valid."""


def describe_error(error: BaseException) -> str:
    """Return a one-line message for `error`, to display instead of a traceback."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Audit a sample of the rows (--sample-rows)."
    return f"An unexpected error stopped this part ({type(error).__name__}: {error})."
