"""The single-core fit time of the built-in forests, against scikit-learn and, if installed, scikit-learn-intelex."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.base import clone

from benchmarks.measure import measure_min_seconds, print_table
from benchmarks.sklearn_baseline import make_sklearn_models
from benchmarks.tables import build_training_matrix, generate_edge_case_tables, generate_speed_tables
from diagnostics.config.settings import Settings
from diagnostics.models.tree_models import build_default_spec
from diagnostics.trees.grow import TreeBatch, bootstrap_count_cache, grow_trees

TREE_COUNT = 25
ENSEMBLES = ("forest", "bagging", "extra-trees")


def make_intelex_forest(forest):
    """Return the scikit-learn-intelex estimator with the same class name and parameters as `forest`."""
    from sklearnex import ensemble

    intelex_forest = getattr(ensemble, type(forest).__name__)()
    shared_params = {name: value for name, value in forest.get_params().items() if name in intelex_forest.get_params()}
    return intelex_forest.set_params(**shared_params)


def measure_speedups(matrix, model):
    """Return each library's fit time for `model` on the first fold, divided by the built-in grower's.

    The rank encoding of the features is excluded, because an audit computes it once for thousands of trees.
    """
    train_rows = matrix.folds[0].train
    x, y = matrix.x[train_rows], matrix.y[train_rows]
    batch = TreeBatch(build_default_spec(model, Settings("y"), matrix.task), 0, 0, TREE_COUNT)
    grower_seconds = measure_min_seconds(lambda: (bootstrap_count_cache.clear(), grow_trees(matrix, batch)))
    forest = make_sklearn_models(matrix.task, TREE_COUNT)[model].set_params(n_jobs=1)
    estimators = {"scikit-learn": clone(forest)}
    if find_spec("sklearnex") and not np.isnan(x).any():  # with missing values it falls back to scikit-learn
        estimators["intelex"] = make_intelex_forest(forest)
    return {
        library: measure_min_seconds(partial(estimator.fit, x, y), 2) / grower_seconds
        for library, estimator in estimators.items()
    }


def format_heading(model, library):
    return f"{model}, × {library}"


def measure_table(name, frame):
    """Return a table row with the speedup on `frame` for each ensemble type and library."""
    matrix = build_training_matrix(frame)
    speedups = {model: measure_speedups(matrix, model) for model in ENSEMBLES}
    speedup_columns = {
        format_heading(model, library): speedups[model].get(library, "")
        for library in ("scikit-learn", "intelex")
        for model in ENSEMBLES
    }
    return {"table": name, **speedup_columns}


def main():
    rows = print_table(
        measure_table(name, frame) for name, frame in (*generate_speed_tables(), *generate_edge_case_tables())
    )
    for library in ("scikit-learn", "intelex"):
        ratios = [ratio for row in rows for model in ENSEMBLES if (ratio := row[format_heading(model, library)])]
        if ratios:
            print(f"Against {library}: median {np.median(ratios):.1f}, least {min(ratios):.1f}.")
