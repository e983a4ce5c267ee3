import numpy as np
import pytest
import shap

from diagnostics import InputError
from diagnostics.data.samples import churn
from tests.analyses.helpers import get_headline
from tests.helpers import make_audit, make_signal_frame


def test_worst_predictions_are_explained_for_the_wrongly_predicted_class():
    audit = make_audit(
        make_signal_frame().assign(
            y=lambda frame: np.digitize(frame["a"] + 2 * frame["y"], [0, 1.5]), key=range(1000, 1600)
        ),
        "y",
    )
    for row in audit.mistakes():
        waterfall = audit.explain_row(row)
        assert waterfall.label == waterfall.predicted_class != waterfall.actual
    assert f"“{1000 + row}”" in get_headline(audit, "waterfall", row=row, edits=())


def test_what_if_edit_treats_a_sentinel_as_missing():
    audit = make_audit(make_signal_frame(), sentinels={"a": 999})
    row = audit.dataset.train.index[0]
    assert audit.explain_row(row, {"a": 999}).prediction == audit.explain_row(row, {"a": None}).prediction


def test_waterfall_held_out_prediction_matches_the_exported_one():
    audit = make_audit(make_signal_frame())
    first = audit.predictions().iloc[0]
    assert audit.explain_row(first["row"] - 1).held_out_prediction == first["probability"]


def test_shap_values_sum_to_the_out_of_fold_prediction(task_table):
    audit = make_audit(task_table)
    class_index, out_of_fold = audit.runner.get_class_index(), audit.context.start_cv().result().predictions
    expected = (
        audit.dataset.task.get_class_probability(out_of_fold, class_index)
        if audit.dataset.classes
        else out_of_fold[:, 0]
    )
    for row in audit.mistakes(3) + list(audit.dataset.train.index[:3]):
        waterfall = audit.explain_row(row, label=None if class_index is None else audit.dataset.classes[class_index])
        assert waterfall.base_value + waterfall.contributions["shap"].sum() == pytest.approx(
            waterfall.prediction, abs=1e-9
        )
        assert waterfall.prediction == pytest.approx(expected[audit.dataset.train.index.get_loc(row)])
    explanation = audit.explain()
    assert isinstance(explanation, shap.Explanation)
    assert np.sort(explanation.base_values + explanation.values.sum(axis=1)) == pytest.approx(np.sort(expected))


def test_binary_classes_have_opposite_shap_values():
    audit = make_audit(make_signal_frame())
    row = audit.dataset.train.index[0]
    positive_waterfall, negative_waterfall = audit.explain_row(row, label=1), audit.explain_row(row, label=0)
    assert positive_waterfall.prediction + negative_waterfall.prediction == pytest.approx(1)
    np.testing.assert_allclose(
        positive_waterfall.contributions["shap"], -negative_waterfall.contributions["shap"], atol=1e-12
    )


def test_first_block_of_time_split_is_explained_by_a_fit_that_excludes_it():
    frame = make_signal_frame().assign(t=np.arange(600) / 7)
    frame.loc[0, ["a", "b", "y"]] = [3, 3, 0]
    assert make_audit(frame, "y", time="t").explain_row(0).prediction > 0.7


def test_what_if_edits_change_the_prediction_and_invalid_values_raise():
    audit = make_audit(churn(1500), trees=40)
    row = audit.find_row("customer_id", audit.dataset.train.query("late_payment == 'no'")["customer_id"].iloc[0])
    edited = audit.explain_row(row, {"late_payment": "YES", "support_calls": 6, "age": None})
    assert edited.prediction > edited.original_prediction + 0.1
    assert edited.original_prediction == audit.explain_row(row).prediction
    for edits, message in (({"age": "old"}, "not a number"), ({"region": "moon"}, "never seen")):
        with pytest.raises(InputError, match=message):
            audit.explain_row(row, edits)


def test_interaction_feature_matches_the_simulated_interaction():
    frame = make_signal_frame(1500)
    audit = make_audit(frame.assign(y=frame["a"] * np.sign(frame["c"]) + frame["a"] + frame["b"]), max_features="all")
    assert audit.runner.get_result("partner", feature="a").feature == "c"
