"""Self-contained HTML reports, which render with no network access."""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime

import pandas as pd

from diagnostics.checks.changes import ChangeReport
from diagnostics.config.settings import list_unsupported_hyperparameters
from diagnostics.core.audit import Audit
from diagnostics.exports.provenance import collect_package_versions, describe_test_set_history, list_all_cautions
from diagnostics.exports.report_sections import build_report_requests, build_report_views, list_step_skip_reasons
from diagnostics.exports.report_summary import build_report_summary
from diagnostics.exports.vega import get_javascript_bundle
from diagnostics.formatting import format_setting_value
from diagnostics.views.changes import build_change_cards, build_changes_view
from diagnostics.views.data import build_dataset_view, build_table_preview, describe_read_options
from diagnostics.views.findings import build_finding_cards, describe_lapsed_acceptances, get_reliability_warning
from diagnostics.views.markup import load_template
from diagnostics.views.threshold import describe_threshold_rule
from diagnostics.views.view import DisplayTable, filter_messages


def render_audit_report(audit: Audit, steps: Iterable[str] | None = None, with_rows: bool = False) -> str:
    """Render the audit's HTML report for `steps`, computing any missing results.

    `with_rows` adds data values: the first rows, each column's range and the last row that was explained.
    """
    views = build_report_views(audit, build_report_requests(audit, steps, with_rows))
    verdict_view = views.get("verdict")
    findings = audit.runner.get_result("verdict") if verdict_view else None
    acceptances, target = audit.review.accepted, audit.settings.target
    cards = build_finding_cards(findings, acceptances, target) if findings else []
    lapse_messages = describe_lapsed_acceptances(findings, acceptances, target) if findings else {}
    reliability_warning = findings and get_reliability_warning(findings)
    appendix_tables = [_build_provenance_table(audit)]
    if with_rows:
        appendix_tables.append(build_table_preview("The first rows", audit.table))
    return load_template("report.html").render(
        title=audit.review.title or f"Forest Audit: {audit.table.name}",
        file_name=audit.table.name,
        timestamp=_format_current_time(),
        verdict=verdict_view,
        cards=cards,
        review=audit.review,
        summary=build_report_summary(audit, views, cards),
        lapse_messages=list(lapse_messages.values()),
        reliability_warning=reliability_warning,
        cautions=[caution for caution in list_all_cautions(audit) if caution != reliability_warning],
        test_set_history=describe_test_set_history(audit),
        views=[view for name, view in views.items() if name != "verdict"],
        skip_reasons=list_step_skip_reasons(audit, steps),
        dataset_view=build_dataset_view(audit.dataset, audit.settings, include_values=with_rows),
        appendix_tables=appendix_tables,
        vega_bundle=get_javascript_bundle(),
    )


def render_changes_report(changes: ChangeReport) -> str:
    """Render the HTML report of a comparison with new rows or with another audit."""
    title = f"What changed: {changes.reference_name} to {changes.current_name}"
    return load_template("changes.html").render(
        title=title,
        timestamp=_format_current_time(),
        view=build_changes_view(changes),
        cards=build_change_cards(changes),
        cautions=filter_messages(changes.refit_caution),
        vega_bundle=get_javascript_bundle(),
    )


def _format_current_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")


def _build_provenance_table(audit: Audit) -> DisplayTable:
    """Build the table of file digests, read options, resolved settings and package versions."""
    dataset, spec = audit.dataset, audit.context.get_model_spec()
    resolved_settings = {
        "task": dataset.task.name,
        "metric": audit.context.metric.name,
        "positive": dataset.positive_label,
        "max_features": spec.resolve_max_features(dataset.matrix),
        "max_samples": spec.max_samples,
        "min_samples_leaf": spec.min_samples_leaf,
    } | dict.fromkeys(list_unsupported_hyperparameters(audit.settings.model), "does not apply")
    test_file = audit.table.test_file
    entries = {
        "file": audit.table.name,
        "SHA-256": audit.table.sha256,
        **({"test file": test_file.name, "its SHA-256": test_file.sha256} if test_file else {}),
        **({"your model": dataset.estimator.description} if dataset.estimator else {}),
        **describe_read_options(audit.table),
        **{
            f"read with {name}": value
            for name, value in asdict(audit.table.options).items()
            if value not in (None, ()) and value is not False
        },
        **asdict(audit.settings) | resolved_settings,
        "share of positives in use": audit.review.rule.positive_share,
        "threshold rule": describe_threshold_rule(audit.review.rule) if dataset.classes else None,
        "routing rule's floor on accuracy": audit.review.rule.min_accuracy,
        **collect_package_versions(audit),
    }
    return DisplayTable(
        "Provenance", pd.DataFrame({"Item": list(entries), "Value": list(map(format_setting_value, entries.values()))})
    )
