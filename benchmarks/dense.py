"""The default audit of 60,000 × 20 continuous columns, over one scikit-learn cross-validation of its forest."""

import tempfile
from pathlib import Path

from sklearn.model_selection import cross_validate

from benchmarks.measure import measure_cli_command, measure_seconds, print_table
from benchmarks.sklearn_baseline import get_scoring_name, make_sklearn_models
from benchmarks.tables import build_training_matrix, make_dense_table

TREE_COUNT = 100


def main():
    frame = make_dense_table(60_000, 20)
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(path := Path(directory) / "t.csv", index=False)
        audit_seconds, megabytes = measure_cli_command("run", path, "--target", "y", "--trees", TREE_COUNT)
    matrix = build_training_matrix(frame)
    forest, scoring = make_sklearn_models(matrix.task, TREE_COUNT)["forest"], get_scoring_name(matrix.task)
    cv_seconds = measure_seconds(cross_validate, forest, matrix.x, matrix.y, cv=matrix.folds, scoring=scoring)
    print_table(
        [{"audit": audit_seconds, "one CV": cv_seconds, "ratio": audit_seconds / cv_seconds, "peak MB": megabytes}]
    )
