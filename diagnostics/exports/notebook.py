"""HTML representations for notebooks. Charts are embedded SVG images, so they need no script and no network."""

import base64
from collections.abc import Callable
from typing import Any

from diagnostics.core.audit import Audit
from diagnostics.errors import InputError
from diagnostics.exports.provenance import list_all_cautions
from diagnostics.exports.vega import render_svgs
from diagnostics.views.findings import FindingCard, build_finding_cards
from diagnostics.views.markup import load_template
from diagnostics.views.view import Chart, View

_ROW_WIDTH_IN_PIXELS = 760


class _HtmlRepr:
    """A result's `_repr_html_` callable. It pickles and copies as None, because it references the whole audit."""

    def __init__(self, view_factory: Callable[[], View]) -> None:
        self._view_factory = view_factory

    def __call__(self) -> str:
        return render_view_html(self._view_factory())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def attach_html_repr(result: object, view_factory: Callable[[], View]) -> None:
    """Give `result` a `_repr_html_` that renders the view returned by `view_factory`."""
    # Results are frozen dataclasses, and do not depend on their views.
    object.__setattr__(result, "_repr_html_", _HtmlRepr(view_factory))


def render_verdict_html(audit: Audit) -> str:
    """Render the audit's verdict, finding cards and cautions, or the InputError that prevents computing them."""
    try:
        cards = build_finding_cards(audit.runner.get_result("verdict"), audit.review.accepted, audit.settings.target)
    except InputError as error:
        return render_view_html(View("Findings", str(error)))
    view = audit.runner.build_view(audit.runner.build_request("verdict"))
    return render_view_html(view, cards, list_all_cautions(audit))


def render_view_html(
    view: View, finding_cards: list[FindingCard] | None = None, cautions: list[str] | None = None
) -> str:
    """Render `view` as an HTML fragment, with its charts as base64-encoded SVG images."""
    svgs = iter(render_svgs([_build_sized_spec(chart, row) for row in view.charts for chart in row]))
    chart_rows = [[(chart, base64.b64encode(next(svgs).encode()).decode()) for chart in row] for row in view.charts]
    return load_template("notebook.html").render(
        view=view, chart_rows=chart_rows, cards=finding_cards or [], cautions=cautions or []
    )


def _build_sized_spec(chart: Chart, row: list[Chart]) -> dict[str, Any]:
    """Return the chart's Vega-Lite specification with a white background and its fraction of the width of `row`."""
    width = _ROW_WIDTH_IN_PIXELS * chart.relative_width / sum(other.relative_width for other in row)
    return chart.spec | {"width": round(width), "background": "white"}
