"""Conversion of scikit-learn's trees to FlatTrees, as the reference for tests."""

import numpy as np

from diagnostics.trees import from_sklearn


def flatten_sklearn_trees(estimators, class_count=0):
    """Convert fitted scikit-learn trees to FlatTrees. `class_count` is 0 for regression."""

    def get_node_values(estimator):
        """Return the tree's predictions with shape (nodes, outputs). Two classes have one output."""
        node_values = estimator.tree_.value[:, 0]
        if not class_count:
            return node_values
        probabilities = np.zeros((len(node_values), class_count))  # a fold can lack a class
        probabilities[:, estimators[0].classes_.astype(int)] = node_values
        return probabilities[:, 1:] if class_count == 2 else probabilities

    feature_indices = [np.arange(estimator.n_features_in_) for estimator in estimators]
    return from_sklearn.convert_sklearn_trees(estimators, list(map(get_node_values, estimators)), feature_indices)
