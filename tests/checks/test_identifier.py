import numpy as np
import pytest

from benchmarks import fault_injection
from diagnostics.checks import identifier
from tests.checks.helpers import apply_first_remedy, run_check_on_frame
from tests.helpers import make_signal_frame


@pytest.mark.parametrize("kind", fault_injection.INJECTORS_BY_CODE["identifier"][1])
def test_identifiers_are_detected_by_their_values(kind):
    (finding,) = run_check_on_frame(
        identifier, fault_injection.inject_identifier(make_signal_frame(), np.random.default_rng(0), kind)
    )
    assert finding.columns == ("c",)
    assert finding.severity == ("warning" if kind == "sorted by target" else "note")


def test_kept_identifier_that_predicts_the_target_is_critical():
    finding, fixed_audit = apply_first_remedy(
        identifier,
        fault_injection.inject_identifier(make_signal_frame(), np.random.default_rng(0), "sorted by target"),
        keep=["c"],
    )
    assert finding.severity == "critical"
    assert "predicts the target" in finding.message
    assert "c" not in fixed_audit.dataset.feature_names


def test_measurement_named_id_is_not_an_identifier():
    assert run_check_on_frame(identifier, make_signal_frame().rename(columns={"a": "id"})) == []
