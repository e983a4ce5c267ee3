"""Settings: their command-line flags, and what changing one invalidates or resets."""

from dataclasses import fields

import pytest

from diagnostics.cli.arguments import build_run_parser
from diagnostics.config.options import RESULTS, get_field_options
from diagnostics.config.settings import ReadOptions, Settings
from tests.helpers import make_audit, make_signal_frame

NON_DEFAULT_RESULT_SETTINGS = {
    "metric": "brier",
    "model": "tree",
    "trees": 3,
    "max_features": 1,
    "min_samples_leaf": 9,
    "max_depth": 2,
    "max_samples": 0.5,
    "class_weight": "balanced",
    "criterion": "entropy",
    "extra_trees_bootstrap": True,
    "model_seed": 5,
    "tuned": True,
}


def test_every_field_except_tuned_has_a_cli_flag():
    flags = {action.dest for action in build_run_parser()._actions}
    assert {field.name for config_class in (Settings, ReadOptions) for field in fields(config_class)} - flags == {
        "tuned"
    }


def test_settings_that_invalidate_only_results_do_not_change_the_dataset():
    assert set(NON_DEFAULT_RESULT_SETTINGS) == {
        name for name, option in get_field_options(Settings).items() if option.invalidates == RESULTS
    }
    default_dataset = make_audit(make_signal_frame()).dataset
    changed_dataset = make_audit(make_signal_frame(), **NON_DEFAULT_RESULT_SETTINGS).dataset
    assert changed_dataset.matrix.digest == default_dataset.matrix.digest
    assert changed_dataset.test_set_digest == default_dataset.test_set_digest


def test_changing_the_model_resets_tuned_hyperparameters():
    tuned = make_audit(make_signal_frame()).with_settings(max_features=2, min_samples_leaf=10, tuned=True)
    assert tuned.with_settings(model="bagging").settings == Settings("y", model="bagging", trees=20)
    assert tuned.with_settings(model="tree", max_depth=3).settings == Settings("y", model="tree", trees=20, max_depth=3)


def test_changing_the_model_keeps_explicit_max_depth_and_resets_max_features():
    changed = make_audit(make_signal_frame(), max_depth=4, max_features=2).with_settings(model="bagging").settings
    assert (changed.max_depth, changed.max_features) == (4, None)


@pytest.mark.parametrize(("model", "expected_candidates"), [("bagging", {4}), ("forest", {1, 2, 4})])
def test_tuning_varies_max_features_for_forest_but_not_bagging(model, expected_candidates):
    tuning = make_audit(make_signal_frame(200), model=model, trees=5).tuning()
    assert set(tuning.cells["max_features"]) == expected_candidates
