"""A page's single timer, which refreshes its progress indicators and reruns the page when a result arrives.

Each tick makes the browser redraw the whole page. On the machine that runs the audit, that takes CPU from the fits. So
all indicators share one timer, whose interval grows with the wait: a slow or crowded server is polled less often.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

_WAIT_START_KEY = "polling start time"
_INTERVALS_SECONDS = (0.5, 1, 2, 4)
_MAX_DELAY_FRACTION = 0.1  # of the wait so far, by which polling may delay a result; a judgement
_BACKGROUND_INTERVAL_SECONDS = 2  # the shortest interval on a page that already shows its results


def select_interval_seconds(waited_seconds: float) -> float:
    """Return the longest polling interval that is a small fraction of `waited_seconds`, or else the shortest."""
    max_delay_seconds = _MAX_DELAY_FRACTION * waited_seconds
    return max(
        (seconds for seconds in _INTERVALS_SECONDS if seconds <= max_delay_seconds), default=_INTERVALS_SECONDS[0]
    )


@dataclass(frozen=True)
class _Indicator:
    """One element that the timer redraws."""

    placeholder: DeltaGenerator
    render: Callable[[], None]
    is_page_outdated: Callable[[], bool]
    is_blocking: bool

    def refresh(self) -> None:
        with self.placeholder:
            self.render()


class PagePoller:
    """Collects the progress indicators of one script run, and refreshes them until the next."""

    def __init__(self) -> None:
        self._indicators: list[_Indicator] = []
        # A rerun that the timer caused continues its wait. A user's action starts a new one.
        self.is_user_action = _WAIT_START_KEY not in st.session_state
        self._start_time: float = st.session_state.pop(_WAIT_START_KEY, time.monotonic())

    def add_indicator(
        self, render: Callable[[], None], is_page_outdated: Callable[[], bool], is_blocking: bool = False
    ) -> None:
        """Call `render`, which draws one element, now and at every tick. Rerun the page once `is_page_outdated`.

        `is_blocking` says that the element stands in for a result, so that the user is waiting for it.
        """
        self._indicators.append(_Indicator(st.empty(), render, is_page_outdated, is_blocking))
        self._indicators[-1].refresh()

    def start_timer(self) -> None:
        """Start the timer if the page has any indicator. Call this once, after the last `add_indicator`."""
        if self._indicators:
            interval_seconds = self._get_interval_seconds()
            st.fragment(self._handle_tick, run_every=interval_seconds)(interval_seconds)

    def _get_interval_seconds(self) -> float:
        interval_seconds = select_interval_seconds(time.monotonic() - self._start_time)
        is_blocked = any(indicator.is_blocking for indicator in self._indicators)
        return interval_seconds if is_blocked else max(interval_seconds, _BACKGROUND_INTERVAL_SECONDS)

    def _handle_tick(self, timer_interval_seconds: float) -> None:
        """Refresh the indicators, or rerun the page. Only a rerun can change the timer's interval."""
        is_outdated = any(indicator.is_page_outdated() for indicator in self._indicators)
        if is_outdated or self._get_interval_seconds() != timer_interval_seconds:
            st.session_state[_WAIT_START_KEY] = self._start_time
            st.rerun()
        for indicator in self._indicators:
            indicator.refresh()
