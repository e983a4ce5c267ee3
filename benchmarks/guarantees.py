"""The statistical guarantees on simulated data: the importance noise floor, threshold bounds and intervals."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import diagnostics
from benchmarks.measure import print_table
from diagnostics.analyses.threshold import BoundStatus, choose_threshold
from diagnostics.config.settings import ThresholdRule
from diagnostics.data.dataset import InputRows

INFORMATIVE_FEATURES = ("linear", "bent", "yes_no", "level")
CONSTRAINTS = {"max_fpr": 0.05, "min_recall": 0.8, "min_precision": 0.6}
TEST_ROW_COUNT = 30_000


def simulate_table(row_count, seed, is_regression=False, intercept=-1.5):
    """Return a table with four informative features and twelve noise features (numeric, binary and categorical)."""
    rng = np.random.default_rng([seed, row_count])
    generators = (
        lambda: rng.normal(size=row_count),
        lambda: rng.integers(0, 2, row_count),
        lambda: rng.choice(list("abcde"), row_count),
    )
    frame = pd.DataFrame(
        {"linear": generators[0](), "bent": generators[0](), "yes_no": generators[1](), "level": generators[2]()}
        | {f"noise{i}": generators[i % 3]() for i in range(12)}
    )
    signal = (
        frame["linear"] + 1.2 * (frame["bent"].abs() - 0.8) + frame["yes_no"] + frame["level"].isin(["b", "d"]) - 0.9
    )
    if is_regression:
        return frame.assign(y=signal + 1.5 * rng.normal(size=row_count))
    return frame.assign(y=(rng.random(row_count) < expit(signal + intercept)).astype(int))


def measure_noise_floor_pass_rates(seeds, is_regression):
    """Return the fractions of noise features and of informative features whose importance exceeds the noise floor."""
    audits = (diagnostics.audit(simulate_table(2000, seed, is_regression), "y") for seed in seeds)
    importances = pd.concat(audit.importance().table_without_probes for audit in audits)
    is_informative = importances["feature"].isin(INFORMATIVE_FEATURES)
    return importances.loc[~is_informative, "beats_noise"].mean(), importances.loc[is_informative, "beats_noise"].mean()


def _predict_rows(audit, frame):
    """Return the audited model's predicted value or positive-class probability for each row of `frame`."""
    return audit.context.get_model().predict(InputRows(diagnostics.read(frame).frame, None))[:, 0]


def _is_constraint_met(constraint, is_flagged, is_positive):
    """Return whether flagging the rows `is_flagged` satisfies `constraint`, a key of CONSTRAINTS."""
    if constraint == "max_fpr":
        return is_flagged[~is_positive].mean() <= CONSTRAINTS[constraint]
    if constraint == "min_recall":
        return is_flagged[is_positive].mean() >= CONSTRAINTS[constraint]
    return is_positive[is_flagged].mean() >= CONSTRAINTS[constraint]


def evaluate_threshold_bounds(seed, tree_count=200):
    """Select a threshold for each of CONSTRAINTS on a simulated table, and test it on new rows.

    Return one row per guaranteed constraint, saying whether the threshold from the confidence bound ("confident") and
    the one from the point estimate ("plain") satisfy it.
    """
    row_count, intercept = (1000, 2000, 4000)[seed % 3], (-1.5, -0.5)[seed % 2]
    audit = diagnostics.audit(simulate_table(row_count, seed, intercept=intercept), "y", trees=tree_count, positive=1)
    test_frame = simulate_table(TEST_ROW_COUNT, seed, intercept=intercept)
    scores, is_positive = _predict_rows(audit, test_frame), test_frame["y"].to_numpy() == 1

    results = {constraint: audit.threshold(**{constraint: bound}) for constraint, bound in CONSTRAINTS.items()}
    return [
        {
            "goal": f"{constraint} {CONSTRAINTS[constraint]}",
            "confident": _is_constraint_met(constraint, scores >= result.cut.value, is_positive),
            "plain": _is_constraint_met(constraint, scores >= result.plain.value, is_positive),
        }
        for constraint, result in results.items()
        if result.promise == BoundStatus.GUARANTEED
    ]


def simulate_survey(row_count, seed, intercept):
    """Return a biased sample of `simulate_table`, whose column "weight" is the inverse of the inclusion probability.

    Even seeds oversample high values of "linear", so the missed positives are heavy. Odd seeds oversample low values
    and the positives, so the false positives are heavy.
    """
    frame, rng = simulate_table(8 * row_count, seed, intercept=intercept), np.random.default_rng(seed)
    log_odds = frame["y"] - frame["linear"] if seed % 2 else 1.5 * frame["linear"]
    probabilities = 0.04 + 0.96 * expit(log_odds - 1.5 + 0.5 * rng.normal(size=len(frame)))
    return frame.assign(weight=1 / probabilities)[rng.random(len(frame)) < probabilities].head(row_count)


@cache
def _simulate_population(intercept):
    """Return the model input and the positive mask of unweighted rows, which all runs with `intercept` share."""
    frame = simulate_table(TEST_ROW_COUNT, 10**6, intercept=intercept)
    return InputRows(diagnostics.read(frame).frame, None), frame["y"].to_numpy() == 1


def evaluate_weighted_threshold_bounds(seed, tree_count=20):
    """Select a threshold for each of CONSTRAINTS on a biased, weighted sample, and test it on the population.

    Return one row per guaranteed constraint, saying whether the thresholds from the confidence bound ("confident"),
    from the point estimate ("plain") and from a bound that ignores the weights ("unweighted") satisfy it.
    """
    row_count, intercept = (1000, 2000, 4000)[seed % 3], (-1.5, -0.5)[seed // 2 % 2]
    survey = simulate_survey(row_count, seed, intercept)
    audit = diagnostics.audit(survey, "y", weight="weight", trees=tree_count, positive=1)
    population, is_positive = _simulate_population(intercept)
    scores = audit.context.get_model().predict(population)[:, 0]
    predictions = audit.runner.get_result("held_out")
    unweighted_predictions = replace(predictions, rows=predictions.rows.drop(columns="weight"))
    rows = []
    for constraint, bound in CONSTRAINTS.items():
        result = audit.threshold(**{constraint: bound})
        if result.promise == BoundStatus.GUARANTEED:
            unweighted_point = choose_threshold(unweighted_predictions, ThresholdRule(constraint, bound)).cut
            points = {"confident": result.cut, "plain": result.plain, "unweighted": unweighted_point}
            outcomes = {
                name: point is not None and _is_constraint_met(constraint, scores >= point.value, is_positive)
                for name, point in points.items()
            }
            rows.append({"goal": f"{constraint} {bound}", **outcomes})
    return rows


def print_weighted_threshold_bounds(run_count=160):
    runs = pd.DataFrame(row for seed in range(run_count) for row in evaluate_weighted_threshold_bounds(seed))
    print_table(
        {
            "goal, from a weighted sample": label,
            f"promised, of {run_count} runs": len(group),
            "confident pick held, %": 100 * group["confident"].mean(),
            "plain pick held, %": 100 * group["plain"].mean(),
            "confident pick without the weights held, %": 100 * group["unweighted"].mean(),
        }
        for label, group in runs.groupby("goal")
    )


def measure_interval_coverage(seed, tree_count=200):
    """Return the fraction of new simulated rows whose target is inside the audit's prediction interval."""
    audit = diagnostics.audit(simulate_table(2000, seed, is_regression=True), "y", trees=tree_count)
    test_frame = simulate_table(5000, seed, is_regression=True)
    return (test_frame["y"] - _predict_rows(audit, test_frame)).between(*audit.residuals().offsets).mean()


def main():
    pass_rates = {
        task: measure_noise_floor_pass_rates(range(30), task == "regression")
        for task in ("classification", "regression")
    }
    print_table(
        {"task": task, "noise columns that pass, %": 100 * noise_rate, "drivers that pass, %": 100 * informative_rate}
        for task, (noise_rate, informative_rate) in pass_rates.items()
    )
    runs = pd.DataFrame(row for seed in range(200) for row in evaluate_threshold_bounds(seed))
    print_table(
        {
            "goal": label,
            "promised, of 200 runs": len(group),
            "confident pick held, %": 100 * group["confident"].mean(),
            "plain pick held, %": 100 * group["plain"].mean(),
        }
        for label, group in runs.groupby("goal")
    )
    print_weighted_threshold_bounds()
    coverages = 100 * np.array([measure_interval_coverage(seed) for seed in range(20)])
    mean, low, high = coverages.mean(), coverages.min(), coverages.max()
    print(f"90% intervals covered {mean:.1f}% of fresh rows (runs: {low:.1f} to {high:.1f}).")
