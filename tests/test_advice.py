"""Apply each recommendation on public tables, and verify that it gives the score that its headline states."""

import pytest

from diagnostics.analyses.oob import OobAnswer
from diagnostics.formatting import format_number
from tests.helpers import get_public_data_path, make_audit

TABLES = {
    "german": ("german_credit.csv", "class", {}),
    "telco": ("telco_churn.csv", "Churn", {"sample_rows": 2500}),
    "penguins": ("penguins.csv", "species", {}),
    "penguins, one tree": ("penguins.csv", "species", {"model": "tree"}),
    "titanic, one tree": ("titanic.csv", "Survived", {"model": "tree"}),
    "titanic, too shallow": ("titanic.csv", "Survived", {"max_depth": 1}),
    "houses": ("house_prices.csv", "SalePrice", {"sample_rows": 600}),
    "insurance": ("traps/medical_insurance.csv.gz", "charges", {}),
}


@pytest.fixture(scope="module", params=TABLES)
def audit(request):
    name, target, settings = TABLES[request.param]
    return make_audit(get_public_data_path(name), target, trees=30, **settings)


def compute_cv_score(audit):
    return float(audit.context.start_cv().result().scores[audit.context.metric.name].mean())


def build_view(audit, name):
    return audit.runner.build_view(audit.runner.build_request(name))


@pytest.mark.parametrize("name", ["models", "depth", "tuning", "trimming"])
def test_suggested_action_gives_the_stated_score_and_loses_at_most_the_margin(audit, name):
    view, metric = build_view(audit, name), audit.context.metric
    new_score = compute_cv_score(audit.with_settings(**view.action.changes) if view.action else audit)
    assert metric.sign * (new_score - compute_cv_score(audit)) >= -metric.compute_margin(new_score)
    assert format_number(new_score) in view.headline or (name == "trimming" and not view.action)


def test_recommended_depth_loses_at_most_the_margin(audit):
    unlimited, metric = audit.with_settings(max_depth=None), audit.context.metric
    limited = audit.with_settings(max_depth=audit.depth().get_choice(audit.settings.model).recommended)
    assert metric.sign * (compute_cv_score(unlimited) - compute_cv_score(limited)) <= metric.compute_margin(
        compute_cv_score(unlimited)
    )
    assert limited.settings.max_depth > 1


def test_overfit_finding_depth_view_and_tuning_view_suggest_the_same_remedy(audit):
    overfit = [finding for finding in audit.findings().findings if finding.code == "overfit"]
    views = [build_view(audit, name) for name in ("depth", "tuning")]
    remedies = [view.action for view in views if view.action and not view.is_action_optional]
    if overfit:
        assert remedies == [overfit[0].remedy] * 2
    assert not remedies or all(remedy == remedies[0] for remedy in remedies)


def test_oob_disagreement_has_a_cause_and_recommended_tree_count_is_sufficient(audit):
    verdict = next(verdict for verdict in audit.with_settings(trees=100).oob().verdicts if verdict.model == "forest")
    forest, metric = audit.with_settings(model="forest", trees=100), audit.context.metric
    assert verdict.answer != OobAnswer.DISAGREES or verdict.cause
    smaller_forest = forest.with_settings(trees=verdict.enough_trees or 100)
    assert metric.sign * (compute_cv_score(forest) - compute_cv_score(smaller_forest)) <= metric.compute_margin(
        compute_cv_score(forest)
    )
