import pytest
from streamlit.testing.v1 import AppTest

from diagnostics.ui.polling import select_interval_seconds


@pytest.mark.parametrize(("waited_seconds", "expected"), [(0, 0.5), (9, 0.5), (11, 1), (25, 2), (3600, 4)])
def test_interval_grows_with_the_wait(waited_seconds, expected):
    assert select_interval_seconds(waited_seconds) == expected


def render_two_indicators():
    import streamlit as st

    from diagnostics.ui.polling import PagePoller

    run_count = st.session_state["run_count"] = st.session_state.get("run_count", 0) + 1
    poller = PagePoller()
    poller.add_indicator(lambda: st.text("first"), lambda: False)
    poller.add_indicator(lambda: st.text(f"run {run_count}"), lambda: run_count == 1)
    poller.start_timer()


def test_page_reruns_when_any_indicator_is_outdated():
    app_test = AppTest.from_function(render_two_indicators).run()
    assert [text.value for text in app_test.text] == ["first", "run 2"]
