from diagnostics.checks import miscalibration
from diagnostics.data.samples import churn
from tests.checks.helpers import apply_first_remedy


def test_class_weights_cause_miscalibration_and_remedy_removes_them():
    frame = churn(3000).rename(columns={"churned": "y"})
    finding, fixed_audit = apply_first_remedy(miscalibration, frame, class_weight="balanced", min_samples_leaf=20)
    assert finding.severity == "warning"
    assert fixed_audit.context.get_result(miscalibration.run_check) == []
