"""The routing rule's promise on fresh rows, and the rate at which the bias sentence names a column."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import diagnostics
from benchmarks.measure import print_table
from diagnostics.analyses.threshold import BoundStatus
from diagnostics.data.dataset import InputRows

MIN_ACCURACY = 0.8
FRESH_ROW_COUNT = 10_000
ROW_COUNTS = (500, 2000, 5000)


def simulate_classes(row_count, seed, class_count):
    """Return a table whose class depends on four of its six features, with unequal class sizes."""
    coefficients = np.random.default_rng(class_count).normal(0, 1.6, (4, class_count))
    rng = np.random.default_rng([seed, row_count])
    x = rng.normal(size=(row_count, 6))
    probabilities = softmax(x[:, :4] @ coefficients + np.linspace(1, 0, class_count), axis=1)
    class_indices = (rng.random((row_count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    return pd.DataFrame(x).add_prefix("x").assign(y=[f"class {index}" for index in class_indices])


def evaluate_routing_promise(seed, tree_count=100):
    """Return whether the confident pick and the plain pick hold on fresh rows, or None if nothing is promised."""
    row_count, class_count = (1000, 2000, 4000)[seed % 3], (4, 8)[seed % 2]
    audit = diagnostics.audit(simulate_classes(row_count, seed, class_count), "y", trees=tree_count)
    routing = audit.threshold(min_accuracy=MIN_ACCURACY)
    if routing.promise != BoundStatus.GUARANTEED:
        return None
    fresh_rows = simulate_classes(FRESH_ROW_COUNT, seed, class_count)
    probabilities = audit.context.get_model().predict(InputRows(fresh_rows, None))
    is_correct = np.array(audit.dataset.classes)[probabilities.argmax(axis=1)] == fresh_rows["y"].to_numpy()
    points = {"confident": routing.cut, "plain": routing.plain}
    return {
        name: is_correct[probabilities.max(axis=1) >= point.value].mean() >= MIN_ACCURACY
        for name, point in points.items()
    }


def simulate_features(row_count, rng):
    """Return features of every kind, and the linear predictor that they give."""
    frame = pd.DataFrame(rng.normal(size=(row_count, 5))).add_prefix("x")
    frame["region"] = rng.choice(list("abcdefgh"), row_count, p=softmax(np.linspace(3, 0, 8)))
    frame["visits"] = rng.poisson(2, row_count)
    frame["x4"] = frame["x4"].mask(rng.random(row_count) < 0.05)
    return frame, 0.8 * frame["x0"] - 0.5 * frame["x1"] + 0.6 * (frame["region"] == "b") + 0.1 * frame["visits"]


def simulate_well_specified_audit(scenario, seed, planted_effect=0.0):
    """Return an audit whose model is the true one, unless `planted_effect` is added where "region" is "c"."""
    rng, row_count = np.random.default_rng(seed), ROW_COUNTS[seed % 3]
    frame, signal = simulate_features(row_count, rng)
    true_signal = signal + planted_effect * (frame["region"] == "c")
    settings = {"model_scores": "score"}
    if scenario in ("probabilities", "rare class", "weights"):
        intercept = -4 if scenario == "rare class" else -0.5
        frame = frame.assign(score=expit(signal + intercept), y=rng.random(row_count) < expit(true_signal + intercept))
        if scenario == "weights":
            frame, settings = frame.assign(w=rng.lognormal(0, 1, row_count)), settings | {"weight": "w"}
    elif scenario == "skewed amounts":
        frame = frame.assign(score=np.exp(signal + 0.5), y=rng.lognormal(true_signal, 1))
    elif scenario == "counts with an exposure":
        years = rng.uniform(0.02, 1, row_count)
        frame = frame.assign(
            years=years, score=years * np.exp(signal - 2), y=rng.poisson(years * np.exp(true_signal - 2))
        )
        settings |= {"exposure": "years"}
    elif scenario == "groups":
        groups = rng.integers(row_count // 10, size=row_count)
        noise = rng.normal(size=row_count)[groups] + rng.normal(size=row_count)
        frame = frame.assign(patient=groups, x2=rng.normal(size=row_count)[groups], score=signal, y=true_signal + noise)
        settings |= {"group": "patient"}
    elif scenario == "autocorrelated errors":
        noise = pd.Series(rng.normal(size=row_count)).ewm(alpha=0.2).mean() * 3
        frame = frame.assign(day=np.arange(row_count) / 7, score=signal, y=true_signal + noise)
        settings |= {"time": "day"}
    else:
        frame, settings = frame.assign(y=true_signal + rng.normal(size=row_count)), {"model": "linear"}
    return diagnostics.audit(frame, "y", **settings)


SCENARIOS = (
    *("probabilities", "rare class", "weights", "skewed amounts", "counts with an exposure", "groups"),
    *("autocorrelated errors", "a fitted linear model"),
)


def measure_naming_rate(scenario, run_count, planted_effect=0.0):
    """Return the fraction of runs in which the sentence names a column, which must be "region" if that is planted."""
    audits = (simulate_well_specified_audit(scenario, seed, planted_effect) for seed in range(run_count))
    named_columns = [audit.ask("bias", may_fit=False).biased_columns[:1] for audit in audits]
    return np.mean([columns == ("region",) if planted_effect else bool(columns) for columns in named_columns])


def main():
    runs = pd.DataFrame(filter(None, map(evaluate_routing_promise, range(120))))
    held_rates = {f"{name} pick held, %": 100 * runs[name].mean() for name in runs}
    print_table([{"goal": f"min_accuracy {MIN_ACCURACY}", "promised, of 120 runs": len(runs), **held_rates}])
    print_table(
        {
            "scenario": scenario,
            "a column is named, % of 120 runs": 100 * measure_naming_rate(scenario, 120),
            "a planted bias is named, % of 30": ""
            if scenario == "a fitted linear model"
            else 100 * measure_naming_rate(scenario, 30, planted_effect=1.0),
        }
        for scenario in SCENARIOS
    )
