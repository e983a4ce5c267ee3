"""The report's first page is signed on its own, so it names the model and carries every caution."""

import html

from diagnostics.exports.report import render_audit_report
from tests.helpers import make_audit, make_signal_frame


def render_first_page(audit):
    report = render_audit_report(audit, ["findings", "threshold"])
    return html.unescape(report.split('<div class="first">')[1].split("<nav>")[0])


def test_first_page_names_the_model_the_metric_and_the_threshold_caution():
    audit = make_audit(make_signal_frame(200), max_depth=4)
    audit.update_threshold_rule(max_fpr=0.001)
    first_page = render_first_page(audit)
    assert "random forest, trained by Forest Audit (20 trees, leaves of at least 1 row, depth at most 4" in first_page
    assert "ROC AUC is how often the model ranks a true case" in first_page
    assert "too few rows to promise" in first_page


def test_first_page_says_that_a_copy_opened_the_test_set():
    audit = make_audit(make_signal_frame(200))
    assert "opened its test set" not in render_first_page(audit)
    audit.record.holdout_log.record_open_event_in_copy(audit.dataset.test_set_digest, audit.record.evaluation_config)
    assert "A copy of this audit opened its test set" in render_first_page(audit)


def test_test_set_that_is_no_longer_clean_supports_nothing():
    audit = make_audit(make_signal_frame())
    audit.open_test()
    assert "On the test set, ROC AUC is" in render_first_page(audit) and "test rows, recall" in render_first_page(audit)
    first_page = render_first_page(audit.with_settings(min_samples_leaf=5))
    assert "On the test set, ROC AUC is" not in first_page and "test rows, recall" not in first_page
    assert "Test set, no longer clean" in first_page
