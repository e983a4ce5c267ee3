"""The `compare` command on public tables: false positives, injected corruptions, harmless shifts and run time."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import diagnostics
from benchmarks.measure import measure_cli_command, print_table

SEED = int(os.environ.get("BENCHMARK_SEED", "0"))
DATA_DIRECTORY = Path(os.environ.get("FOREST_AUDIT_PUBLIC_DATA", ""))
TARGET_BY_FILE = {
    "adult.csv": "income",
    "telco_churn.csv": "Churn",
    "bank_additional.csv": "y",
    "spambase.csv": None,
    "german_credit.csv": None,
    "house_prices.csv": "SalePrice",
    "winequality_white.csv": "quality",
    "seoul_bike.csv": "Rented Bike Count",
}
# (target, time column, columns that leak the target)
DATED_TABLES = {
    "seoul_bike.csv": ("Rented Bike Count", "Date", []),
    "traps/occupancy.csv.gz": ("Occupancy", "date", []),
    "traps/rain_canberra.csv.gz": ("RainTomorrow", "Date", ["RISK_MM"]),
    "more-traps/gold_price.csv.gz": ("GLD", "Date", []),
    "more-traps/pc_prices.csv.gz": ("price", "trend", []),
}
MAX_DATED_ROW_COUNT = 9000
SAMPLE_SIZES = (200, 500, 2000, 20_000)
MAX_AUDITED_ROW_COUNT = 6000
# These three limits are judgements.
MIN_CONTINUOUS_VALUE_COUNT = 5  # a numeric column with fewer distinct values is shifted like a category
MIN_COMMON_VALUE_FRACTION = 0.05  # a category is common if it has this fraction of the rows
MAX_MODE_FRACTION = 0.9  # a column whose mode is this frequent is too close to constant to shift


def audit_random_half(file_name, rng):
    """Audit a random half of the file (at most MAX_AUDITED_ROW_COUNT rows). Return the audit and the other rows."""
    frame = diagnostics.read(DATA_DIRECTORY / file_name, date_order="day-first").frame
    frame = frame.iloc[rng.permutation(len(frame))].reset_index(drop=True)
    row_count = min(len(frame) // 2, MAX_AUDITED_ROW_COUNT)
    target = TARGET_BY_FILE[file_name] if TARGET_BY_FILE[file_name] in frame else frame.columns[-1]
    return diagnostics.audit(frame[:row_count], target, trees=100), frame[row_count:]


def sample_new_rows(remaining_rows, row_count, rng, audit):
    """Return up to `row_count` random rows, without the target column in half of the calls."""
    sampled_rows = remaining_rows.sample(min(row_count, len(remaining_rows)), random_state=rng)
    return sampled_rows if rng.random() < 0.5 else sampled_rows.drop(columns=audit.settings.target)


def swap_top_categories(values):
    """Return `values` with its two most frequent categories exchanged."""
    first, second = values.value_counts().index[:2]
    return values.where(~values.isin([first, second]), values.astype(object).map({first: second, second: first}))


def generate_corruptions(values, rng):
    """Yield (name, corrupted column) for missing values, a constant value, and swapped categories or a unit change."""
    yield "blanks", values.mask(rng.random(len(values)) < 0.6)
    yield "stuck", pd.Series(values.sample(1, random_state=rng).iloc[0], values.index).astype(values.dtype)
    if values.dtype == "category":
        yield "swapped labels", swap_top_categories(values)
    elif values.dtype.kind == "f":
        yield "unit", values * rng.choice([1 / 12, 0.01, 2.54, 100])


def shift_distribution(values, rng):
    """Return `values` with an extreme but valid shift in distribution.

    90% of the rows are replaced by the least frequent common category, or by values from the top quintile.
    """
    if values.dtype == "category" or values.nunique() < MIN_CONTINUOUS_VALUE_COUNT:
        counts = values.value_counts()
        min_count = min(MIN_COMMON_VALUE_FRACTION * len(values), counts.iloc[1])
        candidates = values[values == counts[counts >= min_count].index[-1]]
    else:
        candidates = values[values >= values.quantile(0.8)]
    is_replaced = rng.random(len(values)) < 0.9
    replacements = candidates.sample(len(values), replace=True, random_state=rng).set_axis(values.index)
    return values.mask(is_replaced, replacements)


def run_trials(file_name, rng):
    """Compare unchanged, shifted and corrupted samples with an audit.

    Yield (outcome, column, whether it occurred, whether it should occur).
    """
    audit, remaining_rows = audit_random_half(file_name, rng)
    importances = audit.importance().table_without_probes
    important_columns = importances[importances["permutation"] > importances["permutation"].max() / 4]["feature"][:4]
    unimportant_columns = [
        column
        for column in importances.sort_values("shap")["feature"]
        if remaining_rows[column].value_counts(normalize=True, dropna=False).max() < MAX_MODE_FRACTION
    ][:2]
    for row_count in sorted({min(size, len(remaining_rows)) for size in SAMPLE_SIZES}):
        for _ in range(8 if row_count < len(remaining_rows) else 2):
            changes = diagnostics.compare(audit, sample_new_rows(remaining_rows, row_count, rng, audit))
            yield "unchanged samples with a warning", "", changes.meets_severity("warning"), False
    for column in [*unimportant_columns, *unimportant_columns]:
        new_rows = sample_new_rows(remaining_rows, 2000, rng, audit)
        changes = diagnostics.compare(audit, new_rows.assign(**{column: shift_distribution(new_rows[column], rng)}))
        yield "harmless shifts with a critical finding", column, changes.meets_severity("critical"), False
        yield "harmless shifts with a warning", column, changes.meets_severity("warning"), False
    for column in important_columns:
        new_rows = sample_new_rows(remaining_rows, rng.choice([500, 2000]), rng, audit)
        for corruption, values in generate_corruptions(new_rows[column], rng):
            shifted_column = unimportant_columns[rng.integers(len(unimportant_columns))]
            changed_rows = new_rows.assign(
                **{column: values, shifted_column: shift_distribution(new_rows[shifted_column], rng)}
            )
            findings = diagnostics.compare(audit, changed_rows).findings
            is_ranked_first = bool(findings) and findings[0].columns[:1] == (column,)
            yield f"the harmful column comes first: {corruption}", column, is_ranked_first, True


def run_later_period_trials(file_name, rng):
    """Audit the first three quarters of a dated table, and compare the rest, as it is and with a change of unit.

    Yield what `run_trials` yields.
    """
    target, time_column, excluded_columns = DATED_TABLES[file_name]
    frame = diagnostics.read(DATA_DIRECTORY / file_name, date_order="day-first").frame
    frame = frame.drop(columns=excluded_columns).sort_values(time_column, kind="stable")[-MAX_DATED_ROW_COUNT:]
    row_count = 3 * len(frame) // 4
    audit, later_rows = diagnostics.audit(frame[:row_count], target, time=time_column, trees=50), frame[row_count:]
    importances = audit.importance().table_without_probes.query("permutation > permutation.max() / 4")
    continuous_columns = [
        column
        for column in importances["feature"]
        if frame[column].dtype.kind in "if" and frame[column].nunique() > MIN_CONTINUOUS_VALUE_COUNT
    ]
    for new_rows in (later_rows, later_rows.drop(columns=target)):
        columns = diagnostics.compare(audit, new_rows).rows.columns.columns
        repaired = [change.name for change in columns if change.repair]
        yield "later periods with a false cause", ", ".join(repaired), bool(repaired), False
        for column in continuous_columns[:3]:
            rescaled_rows = new_rows.assign(**{column: new_rows[column] * rng.choice([1 / 12, 0.01, 60, 100])})
            findings = diagnostics.compare(audit, rescaled_rows).findings
            is_ranked_first = bool(findings) and findings[0].columns[:1] == (column,)
            yield "the harmful column comes first: unit, in a later period", column, is_ranked_first, True


def measure_compare_command(file_name, rng):
    """Return a table row that times `compare` against `run --score`.

    The new rows have a corrupted column, so that the time includes measuring its effect.
    """
    audit, remaining_rows = audit_random_half(file_name, rng)
    column = audit.importance().table_without_probes["feature"].iloc[0]
    diagnostics.to_json(audit)
    with tempfile.TemporaryDirectory() as directory:
        audit_path, rows_path = Path(directory) / "a.forestaudit", Path(directory) / "new.csv"
        diagnostics.save(audit, audit_path)
        corrupted_values = remaining_rows[column].mask(rng.random(len(remaining_rows)) < 0.6)
        remaining_rows.assign(**{column: corrupted_values}).to_csv(rows_path, index=False)
        score_seconds = measure_cli_command("run", audit_path, "--score", rows_path, Path(directory) / "scored.csv")[0]
        compare_seconds = measure_cli_command("compare", audit_path, rows_path)[0]
    return {
        "table": file_name,
        "new rows": len(remaining_rows),
        "run --score": score_seconds,
        "compare": compare_seconds,
        "×": compare_seconds / score_seconds,
    }


def main():
    rng = np.random.default_rng(SEED)
    results = pd.DataFrame(
        [
            (file_name, *trial)
            for file_names, run in ((TARGET_BY_FILE, run_trials), (DATED_TABLES, run_later_period_trials))
            for file_name in file_names
            for trial in run(file_name, rng)
        ],
        columns=["table", "outcome", "column", "happened", "expected"],
    )
    is_corrupted = results.pop("expected")
    groups = [*results.groupby("outcome"), ("the harmful column comes first", results[is_corrupted])]
    print_table(
        {"outcome": outcome, "trials": len(group), "%": 100 * group["happened"].mean()} for outcome, group in groups
    )
    print(results[results["happened"] != is_corrupted].to_string(index=False), "\n")
    print_table(measure_compare_command(file_name, rng) for file_name in list(TARGET_BY_FILE)[:2])
