"""The check that the exported files reproduce the audited model's predictions."""

import json
from typing import Any

import numpy as np
import pandas as pd
import skops.io

from diagnostics.core.audit import Audit
from diagnostics.errors import InputError
from diagnostics.exports.model_export import predict
from diagnostics.metrics import Array

_SAMPLE_ROW_COUNT = 500
_RELATIVE_TOLERANCE = 1e-9  # of the largest prediction; only the order of summation may differ


def verify_export(audit: Audit, model_content: bytes, schema_text: str) -> None:
    """Raise InputError unless model.skops and model.json predict a sample of training rows as the audit does."""
    train, schema = audit.dataset.train, json.loads(schema_text)
    rows = train.iloc[:: max(1, len(train) // _SAMPLE_ROW_COUNT)]
    expected = audit.context.get_model().predict(audit.dataset.get_input_rows(rows))
    estimator = skops.io.loads(model_content, trusted=predict.TRUSTED_TYPES)
    features = [_encode_typed_column(rows[column["name"]], column) for column in schema["columns"]]
    actual = predict.predict_outputs(estimator, features, schema["classes"])[:, -expected.shape[1] :]
    difference = np.abs(actual - expected).max()
    if not difference <= _RELATIVE_TOLERANCE * np.abs(expected).max():
        raise InputError(
            "The model was not exported: its scikit-learn copy differs from the audited model by up to "
            f"{difference:.3g} on {len(rows):,} training rows. Score new rows in Forest Audit instead (--score)."
        )


def _encode_typed_column(values: pd.Series, column: predict.Rules) -> Array:
    """Encode `values` with predict.py. Only labels are parsed again, since an audit does not keep the source text."""
    parsed: list[Any] = [None if pd.isna(value) else value for value in values.tolist()]
    if column["kind"] == "label":
        parsed = [predict.parse_value(label, column) if label else None for label in parsed]
    return np.column_stack(predict.encode_values(parsed, column))
