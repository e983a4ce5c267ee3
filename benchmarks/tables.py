"""The tables for the speed benchmarks. In each, the target is the last column."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

import diagnostics
from diagnostics.data.samples import SAMPLES, churn


def make_numbered_frame(x, y):
    """Return a frame with the features `x`, rounded to 4 decimals and named x0, x1, ..., and the target column `y`."""
    return pd.DataFrame(x).round(4).add_prefix("x").assign(y=y)


def make_dense_table(row_count, feature_count=12, **options):
    """Return a classification table of continuous features, which is the worst case for a rank-based tree builder."""
    return make_numbered_frame(
        *datasets.make_classification(
            row_count, feature_count, n_informative=min(10, feature_count - 4), random_state=0, **options
        )
    )


def generate_edge_case_tables():
    """Yield (name, frame) for unusual table shapes, on which the implementation was not tuned."""
    rng = np.random.default_rng(1)
    yield "wide, 200 × 2,000", make_dense_table(200, 1999)
    high_cardinality = churn(30_000)
    high_cardinality.insert(1, "shop", [f"s{shop}" for shop in rng.integers(0, 10_000, len(high_cardinality))])
    yield "30,000 rows, a category of 10,000 levels", high_cardinality
    dense = make_dense_table(10_000, 20)
    yield "10,000 × 20, half of it blank", dense.mask(rng.random(dense.shape) < 0.5).assign(y=dense["y"])
    yield "5,000 × 20, 50 classes", make_dense_table(5000, 20, n_classes=50, n_clusters_per_class=1)
    yield "20,000 × 12, 0.2% positives", make_dense_table(20_000, weights=[0.998], flip_y=0)


def generate_many_class_tables():
    """Yield (name, frame) for a table with 100 classes. They are text, so that the target is not read as a quantity."""
    frame = make_dense_table(2000, 20, n_classes=100, n_clusters_per_class=1)
    yield "2,000 × 20, 100 classes", frame.assign(y="class " + frame["y"].astype(str))


def generate_speed_tables():
    """Yield (name, frame) for the standard speed tables. A synthetic table replaces Spambase if its file is absent."""
    yield "breast cancer, 569 × 30", SAMPLES[1].make()
    yield "digits, 1,797 × 64, 10 classes", SAMPLES[2].make()
    yield "regression, 5,000 × 15", make_numbered_frame(*datasets.make_friedman1(5000, 15, noise=1, random_state=0))
    spambase_path = Path(os.environ.get("FOREST_AUDIT_PUBLIC_DATA", "")) / "spambase.csv"
    if spambase_path.exists():
        yield "Spambase, 4,601 × 57", pd.read_csv(spambase_path)
    else:
        yield (
            "wide, 2,000 × 57",
            make_numbered_frame(*datasets.make_classification(2000, 57, n_informative=15, random_state=0)),
        )
    yield "churn, 50,000 × 12", churn(50_000)


def build_training_matrix(frame):
    """Return the matrix and folds that an audit of `frame` uses, so that a baseline does the same work."""
    return diagnostics.audit(frame, frame.columns[-1], split="random").dataset.matrix
