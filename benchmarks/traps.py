"""The detection rate on public tables with documented data issues, and false positives on tables without any.

Each set is a directory with answers.tsv and its tables. BENCHMARK_TRAP_SETS names them, separated by commas.
"""

import os
import sys
from collections import Counter
from pathlib import Path

import pandas as pd

import diagnostics
from benchmarks.measure import print_table
from diagnostics.checks.registry import DATA_CHECKS
from diagnostics.views.verdict import format_verdict, get_open_question

SEED = int(os.environ.get("BENCHMARK_SEED", "42"))
TREE_COUNT = 50  # the data checks search with a forest of their own, so this only sets the precision of the scores
SET_NAMES = os.environ.get("BENCHMARK_TRAP_SETS", "traps,more-traps").split(",")
_DATA_CODES = {check.CODE for check in DATA_CHECKS}


def matches_expected_columns(pattern, columns):
    """Return whether `columns` match `pattern`: name prefixes, joined by `&` (all of) and then by `|` (any of)."""
    return any(
        all(any(column.startswith(name) for column in columns) for name in alternative.split("&"))
        for alternative in pattern.split("|")
    )


def classify_detection(case, result):
    """Return how the trap of `case` reaches the user: "found", "asked", "named" as an assumption, or "missed"."""
    codes = [*case.expect.split("|"), *(["target-leak"] if "ask" in case.expect else [])]
    findings = [finding for finding in result.findings if finding.code in codes]
    columns = [column for finding in findings for column in finding.columns]
    if findings and (not case.columns or matches_expected_columns(case.columns, columns)):
        return "found"
    if "target-leak" not in codes or not matches_expected_columns(case.columns, [*columns, *result.rests_on]):
        return "missed"
    question = get_open_question(result)
    return "asked" if question and matches_expected_columns(case.columns, question.columns) else "named"


def classify_false_positive(case, result):
    """Return the worst of what the clean `case` does not allow: "critical", "warning" or "question"; or "quiet"."""
    unexpected_severities = [
        finding.severity
        for finding in result.findings
        if finding.code in _DATA_CODES
        and not (finding.severity == "warning" and f"a {finding.code} warning is fair" in case.why)
    ]
    quiet_outcome = "question" if get_open_question(result) else "quiet"
    return next((severity for severity in ("critical", "warning") if severity in unexpected_severities), quiet_outcome)


def evaluate_case(data_directory, case, **settings):
    """Audit the table of `case`, and return a table row with the expected and the actual outcome."""
    exclude = case.exclude.split(",") if case.exclude else []
    path, settings = data_directory / f"{case.name}.csv.gz", {"trees": TREE_COUNT} | settings
    audit = diagnostics.audit(path, case.target, exclude=exclude, seed=SEED, **settings)
    classify = classify_false_positive if case.expect == "none" else classify_detection
    return {
        "table": case.name,
        "expected": case.expect.replace("|", " or "),
        "outcome": classify(case, audit.findings()),
        "verdict": format_verdict(audit.findings(), audit.settings),
    }


def get_cases_directory(set_name="traps"):
    """Return the directory of a set of public test cases, or exit if it does not exist."""
    directory = Path(os.environ.get("FOREST_AUDIT_PUBLIC_DATA", "../shared/data")) / set_name
    if not directory.is_dir():
        sys.exit(f"Set FOREST_AUDIT_PUBLIC_DATA to a directory that contains {set_name}/answers.tsv and its tables.")
    return directory


def load_cases(set_name="traps"):
    """Return an iterator over the rows of answers.tsv, each of which names a table and its expected finding."""
    answers = pd.read_csv(get_cases_directory(set_name) / "answers.tsv", sep="\t", keep_default_na=False)
    if "expect" not in answers:
        answers = answers.assign(expect=answers["codes"].replace("", "none"))
    return answers.itertuples()


def main():
    rows = print_table(
        evaluate_case(get_cases_directory(set_name), case) for set_name in SET_NAMES for case in load_cases(set_name)
    )
    for kind, is_clean in (("Traps", False), ("Clean tables", True)):
        counts = Counter(row["outcome"] for row in rows if (row["expected"] == "none") == is_clean)
        print(f"{kind}, of {counts.total()}: {', '.join(f'{count} {name}' for name, count in counts.most_common())}.")
