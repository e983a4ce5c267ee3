"""Identifiers and titles of the dashboard's pages."""

from diagnostics.config.enums import StringEnum


class Page(StringEnum):
    """A dashboard page. The value, with underscores for spaces, is the name of its script in pages/."""

    DATA = "Data"
    FINDINGS = "Findings"
    MODELS = "Models"
    OVERFITTING = "Overfitting"
    OOB_VS_CV = "OOB vs CV"
    IMPORTANCE = "Importance"
    THRESHOLD = "Threshold"
    EXPLAIN = "Explain"
    TUNING = "Tuning"
    CHANGES = "Changes"
    REPORT = "Report"


PAGE_TITLES = {
    Page.DATA: "Data",
    Page.FINDINGS: "Findings",
    Page.MODELS: "Models",
    Page.OVERFITTING: "Overfitting",
    Page.OOB_VS_CV: "OOB vs CV",
    Page.IMPORTANCE: "Importance",
    Page.THRESHOLD: "Threshold",
    Page.EXPLAIN: "Explain",
    Page.TUNING: "Tuning",
    Page.CHANGES: "Changes",
    Page.REPORT: "Report",
}

# What each page measures, in words for a reader who is new to machine learning.
PAGE_DESCRIPTIONS = {
    Page.DATA: "Choose the table, and the target: the column that a model should predict from the others.",
    Page.FINDINGS: "How well the model predicts rows that it has not seen, and whether anything in the data inflates "
    "that score.",
    Page.MODELS: "Each model's score in cross-validation (CV): the rows are split into folds, and each fold is "
    "predicted by a model trained on the others.",
    Page.OVERFITTING: "Whether trees grow so deep that they memorize their training rows, and do worse on the unseen "
    "rows of cross-validation (CV).",
    Page.OOB_VS_CV: "Whether two estimates agree: cross-validation (CV), and the out-of-bag (OOB) score, which "
    "predicts each row with only the trees that were not trained on it.",
    Page.IMPORTANCE: "Which columns the model depends on, measured in three ways and set beside columns of pure noise.",
    Page.THRESHOLD: "How to turn predictions into decisions, and which mistakes to expect on unseen rows.",
    Page.EXPLAIN: "How each column pushes a prediction up or down (its SHAP value), and where the model is off.",
    Page.TUNING: "Whether other settings for growing the trees (hyperparameters) would score better.",
    Page.CHANGES: "Whether the model still holds on newer rows, and which columns have changed.",
    Page.REPORT: "Files to share: the report, the saved audit, the predictions and the model.",
}
PAGES_WITH_MAIN_METRIC = (Page.FINDINGS, Page.MODELS, Page.OVERFITTING, Page.OOB_VS_CV, Page.IMPORTANCE, Page.TUNING)
