"""The run time of each optional analysis after the core audit, relative to one cross-validation of the forest."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import cross_validate

import diagnostics
from benchmarks.measure import measure_seconds, print_table
from benchmarks.sklearn_baseline import make_sklearn_models
from diagnostics.data.samples import SAMPLES, churn


def generate_operations(audit, frame, directory):
    """Yield (name, callable) for each optional analysis and export. The callable is None if it does not apply."""
    row, column, audit_path = audit.dataset.train.index[0], audit.dataset.feature_names[0], directory / "saved"
    method_names = (
        "findings",
        "leaf_curve",
        "pruning",
        "learning_curve",
        "small_tree",
        "stability",
        "ensemble",
        "tuning",
        "trimming",
    )
    yield from ((name, getattr(audit, name)) for name in (*method_names, "explain", "weak_segments"))
    yield "dependence", partial(audit.ask, "dependence", feature=column)
    yield "explain_row", partial(audit.explain_row, row)
    yield "what-if", partial(audit.explain_row, row, {column: 3})
    yield "reliability, or intervals", audit.reliability if audit.dataset.classes else audit.residuals
    yield "rates_by", partial(audit.rates_by, column) if audit.dataset.classes else None
    yield "bias", audit.bias
    has_many_classes = len(audit.dataset.classes) > 2
    yield "confusion_matrix", audit.confusion_matrix if has_many_classes else None
    yield "routing", partial(audit.threshold, min_accuracy=0.9) if has_many_classes else None
    yield "score", partial(audit.score, frame)
    yield "report", partial(diagnostics.write_report, audit, directory / "report")
    yield "script", partial(diagnostics.write_script, audit, directory / "script")
    yield "save", partial(diagnostics.save, audit, audit_path)
    yield "reopen", lambda: diagnostics.to_json(diagnostics.load(audit_path))


def measure_comparisons(frame):
    """Return the seconds of the challengers and of the score by period, for two score columns under a time split."""
    target, rng = frame.columns[-1], np.random.default_rng(0)
    outcomes = frame[target] if frame[target].dtype.kind == "f" else frame[target].factorize()[0] % 2
    scores = {name: outcomes + rng.normal(0, outcomes.std(), len(frame)) for name in ("champion", "challenger")}
    table = pd.DataFrame({"day": np.arange(len(frame)) // 10, "y": outcomes, **scores})
    audit = diagnostics.audit(table, "y", time="day", model_scores="champion", challenger_scores="challenger")
    return {"challengers": measure_seconds(audit.challengers), "periods": measure_seconds(audit.periods)}


def measure_operations(frame, directory):
    """Return each operation's formatted time on `frame`, in seconds and as a multiple of scikit-learn's CV time."""
    audit = diagnostics.audit(frame, frame.columns[-1])
    diagnostics.to_json(audit, ("models", "depth", "oob", "importance", "threshold"))
    matrix = audit.dataset.matrix
    cv_seconds = measure_seconds(
        cross_validate, make_sklearn_models(matrix.task)["forest"], matrix.x, matrix.y, cv=matrix.folds
    )
    seconds = {
        name: operation and measure_seconds(operation)
        for name, operation in generate_operations(audit, frame, Path(directory))
    }
    seconds |= measure_comparisons(frame)
    return {
        name: f"{elapsed:.2f} s, {elapsed / cv_seconds:.2f}×" if elapsed else "" for name, elapsed in seconds.items()
    }


def main():
    tables = {
        "diabetes, 442 × 10": SAMPLES[3].make(),
        "digits, 1,797 × 64": SAMPLES[2].make(),
        "churn, 20,000 × 12": churn(20_000, seed=5),
    }
    with tempfile.TemporaryDirectory() as directory:
        columns = {name: measure_operations(frame, directory) for name, frame in tables.items()}
    print_table(
        {"feature": feature} | {name: timings[feature] for name, timings in columns.items()}
        for feature in next(iter(columns.values()))
    )
