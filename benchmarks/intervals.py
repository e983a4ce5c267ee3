"""The coverage of 90% prediction intervals on fresh rows, in each fifth of the predictions of a long-tailed target."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import diagnostics
from benchmarks.measure import print_table

MIN_COVERAGE, MAX_COVERAGE = 0.85, 0.95
FRESH_ROW_COUNT = 20_000
TREE_COUNT = 50


def simulate_long_tail(row_count, seed, noise="lognormal"):
    """Return a table whose positive target y spans several orders of magnitude, with a spread that grows with it."""
    rng = np.random.default_rng([seed, row_count])
    frame = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("abcd"))
    means = np.exp(3 + frame["a"] + 0.5 * frame["b"])
    if noise == "lognormal":
        return frame.assign(y=means * rng.lognormal(0, 0.5, row_count))
    if noise == "counts":
        return frame.assign(y=rng.poisson(means * rng.gamma(10, 0.1, row_count)))
    years = rng.uniform(0.1, 3, row_count)
    return frame.assign(years=years, y=rng.gamma(2 * years, means / 2))


def measure_coverage_by_quintile(audit, fresh_rows):
    """Return the fraction of `fresh_rows` inside their interval, in each fifth of their predictions."""
    scored = audit.score(fresh_rows).table
    is_covered = fresh_rows[audit.settings.target].reset_index(drop=True).between(scored["low"], scored["high"])
    return is_covered.groupby(pd.qcut(scored["prediction"].rank(method="first"), 5, labels=False)).mean().to_numpy()


def generate_cases():
    """Yield a name, the audited rows, the fresh rows and the settings of each case."""
    for noise, row_count, settings in (
        ("lognormal", 2000, {}),
        ("lognormal", 10_000, {}),
        ("lognormal", 5000, {"model": "boosting"}),
        ("counts", 5000, {}),
        ("amounts", 5000, {"exposure": "years"}),
    ):
        name = ", ".join([noise, *(f"{key} {value}" for key, value in settings.items())])
        yield name, simulate_long_tail(row_count, 0, noise), simulate_long_tail(FRESH_ROW_COUNT, 1, noise), settings
    population = simulate_long_tail(15_000, 2)
    inclusion_probabilities = np.where(population["y"] > 30, 0.8, 0.2)
    is_sampled = np.random.default_rng(0).random(len(population)) < inclusion_probabilities
    sample = population.assign(w=1 / inclusion_probabilities)[is_sampled]
    yield "lognormal, large values oversampled", sample, simulate_long_tail(FRESH_ROW_COUNT, 1), {"weight": "w"}
    diamonds_path = Path(os.environ.get("FOREST_AUDIT_PUBLIC_DATA", "")) / "traps" / "diamonds.csv.gz"
    if diamonds_path.exists():
        columns = ["carat", "cut", "color", "clarity", "depth", "table", "price"]
        diamonds = pd.read_csv(diamonds_path)[columns].rename(columns={"price": "y"}).sample(frac=1, random_state=0)
        yield "diamond prices", diamonds[: len(diamonds) // 4], diamonds[len(diamonds) // 4 :], {}


def measure_case(name, rows, fresh_rows, settings):
    audit = diagnostics.audit(rows, "y", trees=TREE_COUNT, **settings)
    coverages = measure_coverage_by_quintile(audit, fresh_rows)
    is_in_range = coverages.min() >= MIN_COVERAGE and coverages.max() <= MAX_COVERAGE
    percentages = {f"fifth {number}, %": 100 * coverage for number, coverage in enumerate(coverages, 1)}
    return {"target": name, "rows": len(rows), **percentages, "in range": "yes" if is_in_range else "no"}


def main():
    results = print_table(measure_case(*case) for case in generate_cases())
    if any(result["in range"] == "no" for result in results):
        sys.exit(f"The coverage of a fifth is outside {MIN_COVERAGE:.0%} to {MAX_COVERAGE:.0%}.")
