"""The built-in models against LightGBM with calendar features and target encoding, on the same folds."""

from dataclasses import dataclass, field

import lightgbm
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import diagnostics
from benchmarks.measure import print_table
from benchmarks.traps import get_cases_directory
from diagnostics.config.settings import BUILT_IN_MODELS

MAX_SCORE_GAP = 0.03
COMPLAINT_EXCLUSIONS = (
    *("Sub-product", "Issue", "Sub-issue", "Date sent to company"),
    *("Company response", "Timely response?", "Consumer disputed?"),
)


@dataclass(frozen=True)
class Case:
    """A public table that has dates or many-label categories, and the settings of its audit."""

    file: str
    target: str
    metric: str
    settings: dict = field(default_factory=dict)


CASES = (
    Case("business/bike_hourly_timestamp.csv.gz", "cnt", "r2", {"time": "date", "exclude": ["casual", "registered"]}),
    Case("business/births_daily_18states.csv.gz", "births", "r2", {"time": "date"}),
    Case("business/cfpb_complaints_20k.csv.gz", "Product", "accuracy", {"exclude": COMPLAINT_EXCLUSIONS}),
    Case("business/datacar_20k.csv.gz", "clm", "roc_auc", {"exclude": ["numclaims", "claimcst0"]}),
    Case("seoul_bike.csv", "Rented Bike Count", "r2", {"time": "Date"}),
    Case("bike_day.csv", "cnt", "r2", {"exclude": ["casual", "registered"]}),
    Case("house_prices.csv", "SalePrice", "r2"),
    Case("adult.csv", "target", "roc_auc"),
    Case("bank_additional.csv", "y", "roc_auc"),
    Case("lending_club_2500.csv", "Interest.Rate", "r2"),
    Case("more-traps/laptop_price.csv.gz", "Price_euros", "r2"),
    Case("traps/sacramento.csv.gz", "price", "r2"),
    Case(
        "traps/hotel.csv.gz", "is_canceled", "roc_auc", {"exclude": ["reservation_status", "reservation_status_date"]}
    ),
    Case("traps/rain_canberra.csv.gz", "RainTomorrow", "roc_auc", {"time": "Date", "exclude": ["RISK_MM"]}),
    Case("traps/occupancy.csv.gz", "Occupancy", "roc_auc", {"time": "date"}),
    Case("traps/gapminder.csv.gz", "lifeExp", "r2", {"time": "year"}),
)


def add_calendar_features(frame):
    """Replace each date column by its elapsed days, hour, weekday, day of month and day of year."""
    for name, dates in frame.select_dtypes("datetime").items():
        parts = {part: getattr(dates.dt, part) for part in ("hour", "day_of_week", "day", "day_of_year")}
        frame = frame.assign(**{f"{name} {part}": values for part, values in parts.items()})
        frame[name] = (dates - dates.min()) / pd.Timedelta(days=1)
    return frame


def score_reference(dataset, metric):
    """Return the mean fold score of LightGBM with its defaults, calendar features and scikit-learn's TargetEncoder."""
    is_classification = dataset.task.is_classification
    encoder = TargetEncoder(
        target_type="auto" if is_classification else "continuous", cv=KFold(5, shuffle=True, random_state=0)
    )
    booster = (lightgbm.LGBMClassifier if is_classification else lightgbm.LGBMRegressor)(verbose=-1, n_jobs=2)
    categories = make_column_selector(dtype_include="category")
    pipeline = make_pipeline(make_column_transformer((encoder, categories), remainder="passthrough"), booster)
    frame = add_calendar_features(dataset.train[dataset.feature_names])
    return float(cross_val_score(pipeline, frame, dataset.y, cv=dataset.folds, scoring=metric).mean())


def evaluate_case(case):
    """Return a table row with the scores of the reference, the best built-in model and the default forest."""
    path = get_cases_directory().parent / case.file
    context, ordinal_context = (
        diagnostics.audit(path, case.target, metric=case.metric, feature_encoding=encoding, **case.settings).context
        for encoding in ("auto", "ordinal")
    )
    scores = {name: float(context.get_fold_scores(name)[case.metric].mean()) for name in BUILT_IN_MODELS}
    best_model = max(scores, key=scores.get)
    return {
        "table": path.name.partition(".")[0],
        "metric": context.metric.label,
        "LightGBM": score_reference(context.dataset, case.metric),
        "our best": scores[best_model],
        "which": best_model,
        "forest": scores["forest"],
        "forest, ordinal": float(ordinal_context.get_fold_scores()[case.metric].mean()),
        "margin": context.metric.margin,
    }


def main():
    table = pd.DataFrame(print_table(map(evaluate_case, CASES)))
    close_count = np.sum(table["our best"] >= table["LightGBM"] - MAX_SCORE_GAP)
    worse_count = np.sum(table["forest"] < table["forest, ordinal"] - table["margin"])
    print(f"Our best model is within {MAX_SCORE_GAP} of LightGBM, or better, on {close_count} of {len(table)} tables.")
    print(f"The forest is worse than with the ordinal encoding, by more than the margin, on {worse_count}.")
