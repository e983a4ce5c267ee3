"""The reliability of the OOB verdict, the depth recommendation and the model comparison, on public tables."""

from collections import Counter
from dataclasses import replace

import numpy as np

import diagnostics
from benchmarks.measure import print_table
from benchmarks.traps import get_cases_directory, load_cases
from diagnostics.analyses.uncertainty import ComparisonOutcome, compare_paired_scores

SEEDS = (1, 2, 3)
MAX_SMALL_TABLE_ROW_COUNT = 1200  # training rows; a judgement
# Tables with duplicate, grouped or time-ordered rows, on which OOB is optimistic: (file, target, settings).
OPTIMISTIC_OOB_CASES = (
    ("winequality_white.csv", "quality", {}),
    ("traps/maternal_risk.csv.gz", "RiskLevel", {}),
    ("parkinsons_updrs.csv", "total_UPDRS", {"group": "subject#", "exclude": ["motor_UPDRS"]}),
    ("traps/gapminder.csv.gz", "lifeExp", {"group": "country"}),
    ("traps/vowel.csv.gz", "Class", {"group": "SpeakerNumber"}),
    ("bike_day.csv", "cnt", {"time": "dteday", "exclude": ["casual", "registered"]}),
    ("traps/occupancy.csv.gz", "Occupancy", {"time": "date"}),
)


def get_oob_verdict(audit):
    """Return the OOB-versus-CV verdict of the audited model."""
    return next(verdict for verdict in audit.oob().verdicts if verdict.model == audit.settings.model)


def is_recommended_depth_too_costly(audit):
    """Return whether refitting at the recommended max_depth worsens the CV score by more than the metric's margin."""
    metric, depth_choice = audit.context.metric, audit.depth().get_choice(audit.settings.model)
    limited_audit = audit.with_settings(max_depth=depth_choice.recommended)
    score = audit.context.start_cv().result().scores[metric.name].mean()
    limited_score = limited_audit.context.start_cv().result().scores[metric.name].mean()
    return metric.sign * (score - limited_score) > metric.compute_margin(score)


def compute_undecided_fractions(audit):
    """Return the fraction of undecided model comparisons with a single CV run, and with the audit's repeated CV."""
    comparison, metric = audit.models(), audit.context.metric
    fold_scores = comparison.folds[comparison.folds["metric"] == metric.name].pivot_table("score", "fold", "model")
    audited_scores = fold_scores.pop(comparison.audited_model_name).to_numpy()
    other_scores = fold_scores.drop(columns="constant").to_numpy().T
    ratio = audit.dataset.matrix.validation_train_ratio
    single_outcomes = [compare_paired_scores(scores, audited_scores, metric, ratio).outcome for scores in other_scores]
    repeated_outcomes = comparison.differences.query("metric == @metric.name and model != 'constant'")["outcome"]
    single_fraction = single_outcomes.count(ComparisonOutcome.UNDECIDED) / len(single_outcomes)
    return single_fraction, float((repeated_outcomes == ComparisonOutcome.UNDECIDED).mean())


def is_seed_difference_significant(audit):
    """Return whether repeated CV finds a difference between two seeds of the same forest, which is a false positive."""
    metric = audit.context.metric

    def compute_fold_scores(context, matrix):
        return context.fits.start_cross_validation(matrix, context.get_model_spec()).result().scores[metric.name]

    reseeded_audit = audit.with_settings(model_seed=1)
    scores, reseeded_scores = [], []
    for seed in SEEDS:
        matrix = audit.dataset.matrix.replace_folds(replace(audit.dataset.splitter, seed=seed).build_folds(5))
        scores.extend(compute_fold_scores(audit.context, matrix))
        reseeded_scores.extend(compute_fold_scores(reseeded_audit.context, matrix))
    ratio = matrix.validation_train_ratio
    difference = compare_paired_scores(np.array(scores), np.array(reseeded_scores), metric, ratio)
    return difference.outcome in (ComparisonOutcome.BETTER, ComparisonOutcome.WORSE)


def main():
    """Print how often each OOB, depth and model-comparison outcome occurs on the public tables."""
    answer_counts, costly_flags, undecided_fractions, false_positive_flags = Counter(), [], [], []
    clean_cases = [case for case in load_cases() if case.expect == "none"]
    for case in clean_cases:
        for seed in SEEDS:
            audit = diagnostics.audit(get_cases_directory() / f"{case.name}.csv.gz", case.target, seed=seed)
            answer_counts[get_oob_verdict(audit).answer] += 1
            costly_flags += map(is_recommended_depth_too_costly, (audit, audit.with_settings(model="tree")))
            if len(audit.dataset.train) <= MAX_SMALL_TABLE_ROW_COUNT:
                undecided_fractions.append(compute_undecided_fractions(audit))
                false_positive_flags.append(is_seed_difference_significant(audit))
    detection_flags = []
    for file_name, target, settings in OPTIMISTIC_OOB_CASES:
        for seed in SEEDS:
            path = get_cases_directory().parent / file_name
            audit = diagnostics.audit(path, target, seed=seed, trees=100, **settings)
            detection_flags.append(get_oob_verdict(audit).answer == "disagree")
    single_fraction, repeated_fraction = np.mean(undecided_fractions, axis=0)
    audit_count = answer_counts.total()
    rates = {
        f"OOB says {answer}": (answer_counts[answer] / audit_count, audit_count)
        for answer in ("agree", "cannot tell", "disagree")
    } | {
        "OOB says disagree where it is inflated": (np.mean(detection_flags), len(detection_flags)),
        "the recommended depth costs more than the margin": (np.mean(costly_flags), len(costly_flags)),
        "undecided comparisons on small tables, one draw": (single_fraction, len(undecided_fractions)),
        "the same, with repeats": (repeated_fraction, len(undecided_fractions)),
        "a forest is told from itself under another seed": (np.mean(false_positive_flags), len(false_positive_flags)),
    }
    print_table({"outcome": name, "%": 100 * float(rate), "audits": count} for name, (rate, count) in rates.items())
