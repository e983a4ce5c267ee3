"""Models that are scikit-learn estimators: a user's, or the built-in linear model and gradient boosting.

| module | responsibility |
|---|---|
| loading, introspection | load it from a file; derive the EstimatorMetadata that an audit stores |
| structure | find the predictor inside Pipelines and wrappers |
| binding, template, inputs, labels | reproduce how it was fitted: parameters, input dtypes, class labels |
| fitting, warning_filters | fit clones and predict, on a thread or a Dask worker |
| traversal, members, histogram_boosting | read its trees, each after a check against its own predictions |
| lineage, attribution, importance | MDI, SHAP and permutation importance by input column |
| decision_threshold | find the threshold at which its `predict` switches class |
| refit_check | compare the fitted estimator with its refits |
| refitted | expose the clones of any estimator as a Model |
| model, built_in | that Model for a user's estimator, and for the built-in linear model and gradient boosting |
"""
