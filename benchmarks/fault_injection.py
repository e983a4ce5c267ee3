"""Clean tables, and functions that inject data issues into them. The target is `y`; other names are uninformative."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import datasets

from benchmarks.tables import make_numbered_frame
from diagnostics.data.samples import SAMPLES, churn

INJECTED_COLUMN = "c"
_MAX_CLASS_COUNT = 10  # the digits table has the most classes
_MIN_SUBJECT_COUNT = 30  # a judgement


def _make_region_table(seed):
    """Return a regression table with a legitimate 14-level categorical feature that has a strong effect."""
    rng = np.random.default_rng(seed)
    x, region = rng.normal(size=(1200, 5)), rng.integers(0, 14, 1200)
    y = 1.5 * rng.normal(size=14)[region] + x[:, 0] + 0.5 * x[:, 1] + rng.normal(size=1200)
    return make_numbered_frame(x, y).assign(x5=[f"r{code}" for code in region])


def _make_strong_predictor_table(seed):
    """Return a binary table with one legitimate feature whose ROC AUC alone is near 0.93."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1000, 6))
    return make_numbered_frame(x, (rng.random(1000) < expit(3.5 * x[:, 0] + 0.8 * x[:, 1] + 0.5 * x[:, 2])).astype(int))


def _make_skewed_table_with_missing_values(seed):
    """Return a regression table of log-normal features, with 8% of their values missing."""
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=(900, 6))
    y = np.exp(0.5 * np.log(x[:, :3]).sum(axis=1) + 0.4 * rng.normal(size=900))
    return make_numbered_frame(np.where(rng.random(x.shape) < 0.08, np.nan, x), y)


def _create_sampling_factory(frame):
    """Return a function from a seed to up to 900 shuffled rows of `frame`, with anonymized column names."""

    def make_table(seed):
        table = make_numbered_frame(frame.iloc[:, :-1].to_numpy(), frame.iloc[:, -1])
        return table.sample(frac=1, random_state=seed)[:900]

    return make_table


def _create_classification_factory(row_count, **options):
    """Return a function from a seed to a table from scikit-learn's make_classification."""
    return lambda seed: make_numbered_frame(*datasets.make_classification(row_count, random_state=seed, **options))


def _make_churn_table(seed):
    """Return the churn sample without its ID column, and with anonymized column names."""
    frame = churn(2000, seed).drop(columns="customer_id")
    return frame.set_axis([*(f"x{i}" for i in range(12)), "y"], axis=1)


CLEAN_TABLE_FACTORIES = {
    "churn": _make_churn_table,
    "breast cancer": _create_sampling_factory(SAMPLES[1].make()),
    "digits": _create_sampling_factory(SAMPLES[2].make()),
    "diabetes": _create_sampling_factory(SAMPLES[3].make()),
    "wine": _create_sampling_factory(datasets.load_wine(as_frame=True).frame),
    "friedman": lambda seed: make_numbered_frame(*datasets.make_friedman1(1000, 8, noise=2, random_state=seed)),
    "noisy classes": _create_classification_factory(800, n_features=12, n_informative=5, flip_y=0.2),
    "rare class": _create_classification_factory(2000, n_features=10, n_informative=6, weights=[0.93], class_sep=0.7),
    "four classes": _create_classification_factory(1000, n_features=10, n_informative=6, n_classes=4),
    "regions": _make_region_table,
    "one strong cause": _make_strong_predictor_table,
    "skewed with gaps": _make_skewed_table_with_missing_values,
}


def make_clean_table(name, seed):
    """Return the table `name` of CLEAN_TABLE_FACTORIES, generated with `seed`."""
    return CLEAN_TABLE_FACTORIES[name](seed).reset_index(drop=True)


def is_regression(frame):
    """Return whether the target `y` has too many distinct values to be class labels."""
    return frame["y"].nunique() > _MAX_CLASS_COUNT


def _draw_dates(rng, row_count):
    """Return `row_count` random dates within 900 days from 2021-01-01."""
    return pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, row_count), "D")


def add_benign_columns(frame, rng):
    """Add columns that resemble data issues but are harmless: a date, a category and an all-distinct measurement."""
    row_count = len(frame)
    return frame.assign(
        d=_draw_dates(rng, row_count),
        k=rng.choice(list("abcdefghijklmnopqrst"), row_count),
        m=rng.normal(size=row_count),
    )


def _add_label_noise(y, fraction, rng):
    """Return the labels `y` with about `fraction` of them replaced by a different random class."""
    codes, labels = pd.factorize(y)
    offsets = (rng.random(len(y)) < fraction) * rng.integers(1, len(labels), len(y))
    return labels[(codes + offsets) % len(labels)]


def inject_target_leak(frame, rng, kind):
    """Add a column `c` that leaks the target: as a noisy copy, through its missingness, or as one term of a sum."""
    y, row_count = frame["y"], len(frame)
    if kind == "sum" and is_regression(frame):
        addend = rng.normal(0, y.std(), row_count)
        return frame.assign(c=y - addend, c2=addend)
    if kind == "missingness":
        is_missing = y > y.median() if is_regression(frame) else y == y.value_counts().index[-1]
        return frame.assign(c=np.where(is_missing, np.nan, rng.normal(size=row_count)))
    noise = {"copy": 0, "sum": 0.01, "slightly noisy": 0.03, "noisy": 0.08}[kind]
    if is_regression(frame):
        return frame.assign(c=7 - 3 * (y + rng.normal(0, 3 * noise * y.std(), row_count)))
    return frame.assign(c=[f"k{code}" for code in pd.factorize(_add_label_noise(y, noise, rng))[0]])


def inject_identifier(frame, rng, kind):
    """Add a row identifier column `c`, in the format that `kind` names."""
    row_count = len(frame)
    if kind == "sorted by target":
        frame = frame.sort_values("y", kind="stable")
    keys = {
        "sorted by target": np.arange(row_count),
        "shuffled serial": 5000 + rng.permutation(row_count),
        "serial with gaps": rng.integers(1, 40, row_count).cumsum(),
        "nine digits": rng.integers(10**8, 10**9, row_count),
        "hex": [f"x{key:012x}" for key in rng.integers(0, 2**48, row_count)],
    }
    return frame.assign(c=keys[kind])


def inject_duplicate_rows(frame, rng, fraction):
    """Append copies of `fraction` of the rows, shuffle, and give every row a distinct identifier in column `c`."""
    extended = pd.concat([frame, frame.sample(frac=fraction, random_state=rng)]).sample(frac=1, random_state=rng)
    return extended.assign(c=np.arange(len(extended)))


def inject_repeated_subjects(frame, rng, rows_per_subject):
    """Turn some rows into subjects with `rows_per_subject` noisy measurements each, identified by column `c`.

    Most subjects get a shuffled target, which can be predicted only by recognizing the subject.
    """
    subject_count = len(frame) // rows_per_subject
    subjects = frame if is_regression(frame) else frame.groupby("y").head(subject_count // frame["y"].nunique())
    if len(subjects) >= _MIN_SUBJECT_COUNT:
        subjects = subjects.head(max(_MIN_SUBJECT_COUNT, subject_count))
    else:
        subjects = frame.head(_MIN_SUBJECT_COUNT)
    has_random_target = rng.random(len(subjects)) < rng.uniform(0.5, 0.9)
    subjects = subjects.assign(
        y=np.where(has_random_target, rng.permutation(subjects["y"]), subjects["y"]),
        c=rng.permutation(len(subjects)) + 100,
    )
    table = subjects.loc[subjects.index.repeat(rows_per_subject)].reset_index(drop=True)
    for name in frame.select_dtypes("number").columns.drop([] if is_regression(frame) else "y", errors="ignore"):
        table[name] = table[name] + rng.normal(0, 0.2 * frame[name].std(), len(table))
    return table.assign(c="s" + table["c"].astype(str)) if rows_per_subject % 2 else table


def inject_drift(frame, rng, strength):
    """Add a date column `c`, and make the target's mean (regression) or class labels (classification) drift with it."""
    dates = _draw_dates(rng, len(frame))
    time_quantiles = pd.Series(dates).rank(pct=True).to_numpy()
    if is_regression(frame):
        return frame.assign(c=dates, y=frame["y"] + 4 * strength * frame["y"].std() * time_quantiles)
    codes, labels = pd.factorize(frame["y"])
    label_offsets = (time_quantiles * 3).astype(int) * (rng.random(len(frame)) < strength)
    return frame.assign(c=dates, y=labels[(codes + label_offsets) % len(labels)])


INJECTORS_BY_CODE = {
    "target-leak": (inject_target_leak, ("copy", "slightly noisy", "noisy", "missingness", "sum")),
    "identifier": (
        inject_identifier,
        ("sorted by target", "shuffled serial", "serial with gaps", "nine digits", "hex"),
    ),
    "duplicate-rows": (inject_duplicate_rows, (0.02, 0.1, 0.4)),
    "repeated-subjects": (inject_repeated_subjects, (3, 8, 15)),
    "time-order": (inject_drift, (0.6, 0.8, 1.0)),
}
