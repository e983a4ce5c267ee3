"""The detection rate for injected data issues, and the rate of false critical findings on clean tables."""

import os
import sys

import numpy as np

import diagnostics
from benchmarks import fault_injection
from benchmarks.measure import print_table
from diagnostics.checks.execution import execute_check
from diagnostics.checks.registry import DATA_CHECKS

TREE_COUNT = 50
CLEAN_SEED_COUNT = 9
FIRST_SEED = int(os.environ.get("BENCHMARK_SEED", "100"))
DATA_CHECKS_BY_CODE = {check.CODE: check for check in DATA_CHECKS}


def run_data_checks(frame, codes):
    """Audit `frame` with only the checks in `codes`, and return their findings."""
    audit = diagnostics.audit(frame, "y", trees=TREE_COUNT)
    jobs = [audit.context.start_analysis(execute_check, DATA_CHECKS_BY_CODE[code]) for code in codes]
    results = [job.result() for job in jobs]
    assert all(result.is_complete for result in results), results
    return [finding for result in results for finding in result.findings]


def is_injected_issue_detected(code, table_name, variant, seed):
    """Inject one `variant` of the issue `code` into a clean table, and return whether its check reports it."""
    inject_issue = fault_injection.INJECTORS_BY_CODE[code][0]
    frame = inject_issue(fault_injection.make_clean_table(table_name, seed), np.random.default_rng([seed, 1]), variant)
    return any(
        code == "duplicate-rows" or fault_injection.INJECTED_COLUMN in finding.columns
        for finding in run_data_checks(frame, [code])
    )


def find_false_positives(table_name, seed):
    """Return the critical findings on a clean table to which harmless columns were added."""
    frame = fault_injection.add_benign_columns(
        fault_injection.make_clean_table(table_name, seed), np.random.default_rng([seed, 2])
    )
    return [finding for finding in run_data_checks(frame, DATA_CHECKS_BY_CODE) if finding.severity == "critical"]


def _summarize_outcomes(label, outcomes):
    """Return a table row with the accuracy of `outcomes` (case to whether it was correct). Print failures to stderr."""
    for case in (case for case, is_correct in outcomes.items() if not is_correct):
        print(f"  wrong: {label}, {case}", file=sys.stderr)
    return {
        "planted": label,
        "tables": len(outcomes),
        "right": sum(outcomes.values()),
        "%": 100 * np.mean(list(outcomes.values())),
    }


def generate_result_rows():
    """Yield a table row with the detection rate of each issue type, then one for the clean tables."""
    for code, (_, variants) in fault_injection.INJECTORS_BY_CODE.items():
        cases = [(table_name, variant) for table_name in fault_injection.CLEAN_TABLE_FACTORIES for variant in variants]
        yield _summarize_outcomes(
            code, {case: is_injected_issue_detected(code, *case, FIRST_SEED + i) for i, case in enumerate(cases)}
        )
    cases = [
        (table_name, FIRST_SEED + seed)
        for table_name in fault_injection.CLEAN_TABLE_FACTORIES
        for seed in range(CLEAN_SEED_COUNT)
    ]
    yield _summarize_outcomes(
        "nothing (no critical finding)", {case: not find_false_positives(*case) for case in cases}
    )


def main():
    print_table(generate_result_rows())
