import numpy as np

from diagnostics.checks import imbalance
from diagnostics.checks.finding import FindingSubject
from diagnostics.data.samples import churn
from tests.checks.helpers import apply_first_remedy, run_check_on_frame
from tests.helpers import make_signal_frame


def test_misleading_accuracy_is_a_warning_and_remedy_selects_roc_auc():
    finding, fixed_audit = apply_first_remedy(
        imbalance, churn(1500).rename(columns={"churned": "y"}), metric="accuracy"
    )
    assert (finding.severity, fixed_audit.context.metric.name) == ("warning", "roc_auc")


def test_rare_class_is_reported_with_its_row_count():
    finding = run_check_on_frame(imbalance, make_signal_frame().assign(y=np.arange(600) < 15))[0]
    assert (finding.subject, finding.severity, finding.columns) == (FindingSubject.RARE_CLASS, "warning", ("y",))
    assert "only 12 training rows" in finding.message


def test_balanced_classes_give_no_finding():
    assert run_check_on_frame(imbalance, make_signal_frame()) == []
