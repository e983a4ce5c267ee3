"""Tree fitting, and the traversals that compute predictions, depth curves and importances from fitted trees."""
