"""Sample datasets for trying the product."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from sklearn import datasets
lazy from sklearn.linear_model import LogisticRegression

CHURN_DRIVERS = ("late_payment", "contract", "tenure_months", "support_calls", "monthly_fee")
_CHURN_RATE = 0.08


@dataclass(frozen=True)
class Sample:
    """A sample dataset: its description, its target, and the functions that create its table and its test file."""

    title: str
    about: str
    target: str
    make: Callable[[], pd.DataFrame]
    model_scores: tuple[str, ...] = ()
    make_test: Callable[[], pd.DataFrame] | None = None


def churn(rows: int = 5000, seed: int = 0) -> pd.DataFrame:
    """Generate `rows` subscribers, of whom about 8% churn. Only the CHURN_DRIVERS columns affect the target."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "customer_id": [f"C{number:06d}" for number in range(1, rows + 1)],
            "tenure_months": rng.integers(1, 73, rows),
            "monthly_fee": rng.normal(60, 18, rows).clip(10).round(2),
            "support_calls": rng.poisson(1.4, rows),
            "late_payment": rng.choice(["no", "yes"], rows, p=[0.85, 0.15]),
            "contract": rng.choice(["monthly", "one year", "two years"], rows, p=[0.5, 0.3, 0.2]),
            "age": rng.integers(18, 80, rows),
            "data_gb": rng.gamma(2, 9, rows).round(1),
            "logins_per_week": rng.poisson(6, rows),
            "region": rng.choice(["north", "south", "east", "west"], rows),
            "payment_method": rng.choice(["card", "direct debit", "invoice"], rows),
            "device": rng.choice(["phone", "tablet", "laptop", "tv"], rows),
            "paperless": rng.choice(["no", "yes"], rows),
        }
    )
    log_odds = (
        2.4 * (frame["late_payment"] == "yes")
        + 1.4 * (frame["contract"] == "monthly")
        - 0.035 * frame["tenure_months"]
        + 0.55 * frame["support_calls"]
        + 0.03 * frame["monthly_fee"]
    )
    intercept = brentq(lambda offset: expit(log_odds + offset).mean() - _CHURN_RATE, -30, 30)
    return frame.assign(churned=np.where(rng.random(rows) < expit(log_odds + intercept), "yes", "no"))


def scored_churn(rows: int = 4000, seed: int = 1) -> pd.DataFrame:
    """Generate churn data with the probabilities of a model trained on other subscribers, without `late_payment`."""

    def select_features(frame: pd.DataFrame) -> pd.DataFrame:
        return frame[["tenure_months", "monthly_fee", "support_calls"]].assign(monthly=frame["contract"] == "monthly")

    train_frame, frame = churn(5000, 99), churn(rows, seed)
    model = LogisticRegression(max_iter=1000).fit(select_features(train_frame), train_frame["churned"])
    customer_ids = [f"C{seed}{number:05d}" for number in range(1, rows + 1)]
    return frame.assign(
        customer_id=customer_ids, churn_probability=model.predict_proba(select_features(frame))[:, 1].round(5)
    )


def _load_breast_cancer() -> pd.DataFrame:
    bunch = datasets.load_breast_cancer(as_frame=True)
    return bunch.data.assign(diagnosis=bunch.target_names[bunch.target])


def _load_digits() -> pd.DataFrame:
    return datasets.load_digits(as_frame=True).frame.rename(columns={"target": "digit"})


def _load_diabetes() -> pd.DataFrame:
    return datasets.load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": "progression"})


SAMPLES = (
    Sample("Subscription churn", "Generated, with five known causes. Two classes.", "churned", churn),
    Sample("Breast cancer", "Wolberg, Street and Mangasarian. Two classes.", "diagnosis", _load_breast_cancer),
    Sample("Digits", "Alpaydin and Kaynak. Ten classes.", "digit", _load_digits),
    Sample("Diabetes", "Efron, Hastie, Johnstone and Tibshirani. Regression.", "progression", _load_diabetes),
    Sample(
        "A model's scores",
        "Generated: churn with a column of predictions, and a test file.",
        "churned",
        scored_churn,
        ("churn_probability",),
        partial(scored_churn, 1500, 2),
    ),
)
