"""Parsing of a string column as categories or free text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import ReadOptions
from diagnostics.errors import InputError
from diagnostics.formatting import format_names, quote_name
from diagnostics.reading import numbers
from diagnostics.reading.category_order import rank_category_keys
from diagnostics.reading.columns import Column, TypedColumn
from diagnostics.reading.string_column import StringColumn

_MAX_REPORTED_VARIANT_COUNT = 200
# Judgements that separate free text from categories.
_MAX_ALWAYS_CATEGORICAL_COUNT = 20  # a column with at most this many labels is never free text
_PHRASE_MIN_SPACES, _PHRASE_MAX_ROWS_PER_LABEL = 2, 2  # short phrases must be mostly distinct
_SENTENCE_MIN_SPACES, _SENTENCE_MAX_ROWS_PER_LABEL = 6, 10  # sentences may repeat more often


def parse_labels(
    strings: StringColumn, decimal_mark: str, options: ReadOptions, kind: ColumnKind | None
) -> TypedColumn:
    """Parse `strings` as a categorical, merging labels that differ only by case or spacing.

    `kind` is "category" or "text", or None to infer it. `decimal_mark` is used to match numeric missing-value codes.
    """
    is_missing = strings.match_strings(numbers.MISSING_TOKENS) | strings.match_values(options.missing, decimal_mark)
    is_missing &= ~strings.match_strings(options.not_missing)
    keep_case = strings.name in options.keep_case
    variants, variant_counts = strings.dictionary.filter(~is_missing), strings.counts[~is_missing]
    variant_codes = rank_category_keys(normalize_labels(variants, keep_case))
    # Each category is labeled with its most frequent variant.
    sort_order = np.lexsort((-variant_counts, variant_codes))
    first_indices = np.unique(variant_codes[sort_order], return_index=True)[1]
    labels = variants.take(sort_order[first_indices])
    codes = np.full(len(is_missing), -1)
    codes[~is_missing] = variant_codes
    values = pd.Series(pd.Categorical.from_codes(codes[strings.codes], pd.Index(labels.to_pandas(), dtype="str")))
    if requested_order := dict(options.orders).get(strings.name):
        values = _reorder_categories(strings.name, values, requested_order, keep_case)
    column = Column(
        strings.name,
        kind or (ColumnKind.TEXT if _is_free_text(labels, int(variant_counts.sum())) else ColumnKind.CATEGORY),
        read_as_missing=strings.count_occurrences(is_missing),
        merged=_group_merged_variants(variants, labels.take(variant_codes)),
        is_ordered=bool(requested_order),
    )
    return values, column


def normalize_labels(labels: pa.Array | pd.Index, keep_case: bool) -> pa.Array:
    """Return a comparison key for each label, with whitespace, Unicode form and (unless `keep_case`) case unified."""
    single_spaced = pc.replace_substring_regex(pa.array(labels).cast(pa.string()), "[\\s\\x00\u00a0]+", " ")
    trimmed = pc.utf8_trim_whitespace(single_spaced)
    return pc.utf8_normalize(trimmed, "NFC") if keep_case else pc.utf8_lower(pc.utf8_normalize(trimmed, "NFKC"))


def _reorder_categories(column_name: str, values: pd.Series, order: tuple[str, ...], keep_case: bool) -> pd.Series:
    """Return `values` with the categories in `order` first, then the rest. Raise InputError for an unknown label."""
    labels = values.cat.categories
    indices = pd.Index(normalize_labels(labels, keep_case)).get_indexer(normalize_labels(pd.Index(order), keep_case))
    if unknown_labels := [label for label, index in zip(order, indices, strict=True) if index < 0]:
        raise InputError(
            f"{quote_name(column_name)} has no label {format_names(unknown_labels)}. "
            f"Its labels are {format_names(labels, 12)}.",
            "orders",
        )
    permutation = list(dict.fromkeys([*indices, *range(len(labels))]))
    return values.cat.reorder_categories(labels[permutation])


def _group_merged_variants(variants: pa.Array, labels: pa.Array) -> dict[str, tuple[str, ...]]:
    """Map each label to the other strings that were merged into it. `labels[i]` is the label of `variants[i]`."""
    is_merged = pc.not_equal(variants, labels)
    columns = [array.filter(is_merged)[:_MAX_REPORTED_VARIANT_COUNT].to_pylist() for array in (labels, variants)]
    variants_by_label: dict[str, tuple[str, ...]] = {}
    for label, variant in dict.fromkeys(zip(*columns, strict=True)):
        variants_by_label[label] = (*variants_by_label.get(label, ()), variant)
    return variants_by_label


def _is_free_text(labels: pa.Array, row_count: int) -> bool:
    """Return whether the distinct `labels` of `row_count` non-missing rows are multi-word and rarely repeated."""
    if len(labels) <= _MAX_ALWAYS_CATEGORICAL_COUNT:
        return False
    mean_spaces = float(np.mean(pc.count_substring(numbers.sample_strings(labels), " ")))
    are_phrases = mean_spaces >= _PHRASE_MIN_SPACES and len(labels) > row_count / _PHRASE_MAX_ROWS_PER_LABEL
    are_sentences = mean_spaces >= _SENTENCE_MIN_SPACES and len(labels) > row_count / _SENTENCE_MAX_ROWS_PER_LABEL
    return are_phrases or are_sentences
