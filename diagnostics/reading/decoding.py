"""Character encoding detection, and rejection of text formats that are not tabular."""

import re
from itertools import islice

import chardet

from diagnostics.errors import InputError
from diagnostics.formatting import format_names
from diagnostics.reading.records import ReadMetadata

_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# With Cyrillic or Central European candidates as well, chardet misclassifies Western files.
_DETECTED_LEGACY_ENCODINGS = ("cp1252", "cp932", "gb18030")
ENCODINGS = (*_UNICODE_ENCODINGS, *_DETECTED_LEGACY_ENCODINGS, "cp1250", "cp1251", "cp949", "big5", "mac_roman")
_UNSUPPORTED_FORMATS = {
    r"\s*<(!doctype html|html|head|table)": "a web page, perhaps saved in place of the raw file",
    r"\s*<\?xml": "XML",
    r"\s*```": "Markdown, with its table between fences of ```",
    r'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON",
    r"(\s*%.*\n)*\s*@relation\b": "in Weka's ARFF format",
}
_FORMAT_CHECK_LENGTH = 20_000  # leading characters that are matched against the unsupported formats
_MAX_NON_ASCII_MATCHES = 200  # searched for example words
_MAX_EXAMPLE_COUNT = 4
_EXAMPLE_CONTEXT_LENGTH = 15  # characters on each side of a non-ASCII character


def decode_content(
    content: bytes, requested_encoding: str | None, reference_encoding: str | None
) -> tuple[bytes, ReadMetadata]:
    """Transcode `content` to UTF-8, and return it with metadata that names the source encoding.

    Without `requested_encoding`, the encoding is detected. If neither it nor `reference_encoding` (that of the
    reference table) is Unicode, `reference_encoding` takes precedence.
    """
    candidates = _UNICODE_ENCODINGS + _DETECTED_LEGACY_ENCODINGS
    encoding = requested_encoding
    if not encoding:
        encoding = chardet.detect(content, include_encodings=candidates, max_bytes=len(content))["encoding"]
    is_uncertain = not requested_encoding and (encoding or "").lower() not in _UNICODE_ENCODINGS
    if is_uncertain and reference_encoding and reference_encoding.lower() not in _UNICODE_ENCODINGS:
        encoding = reference_encoding
    if encoding is None:
        raise InputError("This file is not a table. Save it as CSV, Excel or Parquet and try again.")
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        message = f"The file cannot be decoded as {encoding} text. Choose its encoding (--encoding)."
        raise InputError(message, option="encoding") from error
    _reject_unsupported_formats(text[:_FORMAT_CHECK_LENGTH])
    note = _format_encoding_note(encoding, text) if is_uncertain else None
    return text.encode(), ReadMetadata("text", encoding, encoding_note=note, notes=(note,) if note else ())


def _format_encoding_note(encoding: str, text: str) -> str:
    """Return a note that `encoding` was inferred, with non-ASCII words from `text` for the user to verify."""
    matches = islice(re.finditer(r"[^\x00-\x7f]+", text), _MAX_NON_ASCII_MATCHES)
    examples = list(dict.fromkeys(_extract_word_at(text, match.start()) for match in matches))[:_MAX_EXAMPLE_COUNT]
    return (
        f"The encoding, {encoding}, is inferred. It gives {format_names(examples)}: if that looks wrong, "
        "choose another (--encoding)."
    )


def _extract_word_at(text: str, index: int) -> str:
    """Return the word that contains `text[index]`, truncated on both sides if it is long."""
    delimiter = r'[\s,;|"]'
    prefix = re.split(delimiter, text[max(0, index - _EXAMPLE_CONTEXT_LENGTH) : index])[-1]
    suffix = re.split(delimiter, text[index : index + _EXAMPLE_CONTEXT_LENGTH])[0]
    return prefix + suffix


def _reject_unsupported_formats(leading_text: str) -> None:
    """Raise InputError if the file starts like HTML, XML, Markdown, JSON or ARFF."""
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, leading_text, re.IGNORECASE):
            raise InputError(f"This file is {description}. Save the table as CSV, Excel or Parquet and try again.")
