"""The holdout log, which records each time that a test set is drawn, redrawn or opened."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from diagnostics.config.enums import StringEnum
from diagnostics.config.settings import ReadOptions, Settings, ThresholdRule

_lock = threading.RLock()


class HoldoutEventKind(StringEnum):
    """What happened to the test set."""

    DRAWN = "drawn"
    REDRAWN = "redrawn"
    OPENED = "opened"
    OPENED_IN_COPY = "opened in a copy"


DRAW_EVENT_KINDS = (HoldoutEventKind.DRAWN, HoldoutEventKind.REDRAWN)


@dataclass(frozen=True)
class EvaluationConfig:
    """All settings on which the test set's results depend."""

    settings: Settings
    read_options: ReadOptions
    rule: ThresholdRule
    interval_level: float
    test_file_digest: str = ""  # empty without a test file

    def list_changes_from(self, reference: EvaluationConfig) -> list[str]:
        """Return the display names of the settings that differ from `reference`."""
        is_changed_by_name = {
            "how the file is read": self.read_options != reference.read_options,
            "the test file": self.test_file_digest != reference.test_file_digest,
            "the threshold rule": self.rule != reference.rule,
            "the interval level": self.interval_level != reference.interval_level,
        }
        other_changes = [name for name, is_changed in is_changed_by_name.items() if is_changed]
        setting_names = self.settings.list_scoring_changes(reference.settings)
        # `tuned` only marks where another change came from.
        return ([name for name in setting_names if name != "tuned"] or setting_names) + other_changes


@dataclass(frozen=True)
class HoldoutEvent:
    kind: HoldoutEventKind
    time: str
    test_key: str  # the test set's digest
    evaluation_config: EvaluationConfig


@dataclass
class HoldoutLog:
    """The test set events of an audit. Audits derived by changing settings share one log; a copy has its own."""

    events: tuple[HoldoutEvent, ...] = ()

    def filter_events(self, *kinds: HoldoutEventKind) -> list[HoldoutEvent]:
        return [event for event in self.events if event.kind in kinds]

    @property
    def open_events(self) -> list[HoldoutEvent]:
        return self.filter_events(HoldoutEventKind.OPENED)

    def is_open(self, test_key: str) -> bool:
        """Return whether the test set with the digest `test_key` has been opened."""
        return any(event.test_key == test_key for event in self.open_events)

    def list_changes_since_opened(self, evaluation_config: EvaluationConfig) -> list[str]:
        """Return the names of the settings that changed since a test set was first opened, or [] if none was."""
        return evaluation_config.list_changes_from(self.open_events[0].evaluation_config) if self.open_events else []

    def record_draw(self, test_key: str, evaluation_config: EvaluationConfig) -> None:
        """Log the test set `test_key` as drawn, or as redrawn if another preceded it. Each test set is logged once."""
        with _lock:
            draw_events = self.filter_events(*DRAW_EVENT_KINDS)
            if all(event.test_key != test_key for event in draw_events):
                kind = HoldoutEventKind.REDRAWN if draw_events else HoldoutEventKind.DRAWN
                self._append_event(kind, test_key, evaluation_config)

    def record_open_event(self, test_key: str, evaluation_config: EvaluationConfig) -> None:
        """Log the test set `test_key` as opened, unless it already is. Log its draw first if necessary."""
        with _lock:
            self.record_draw(test_key, evaluation_config)
            if not self.is_open(test_key):
                self._append_event(HoldoutEventKind.OPENED, test_key, evaluation_config)

    def record_open_event_in_copy(self, test_key: str, evaluation_config: EvaluationConfig) -> None:
        """Log, at most once, that a copy of this audit opened its test set. This audit's test set stays locked.

        `test_key` and `evaluation_config` are this audit's, not the copy's.
        """
        with _lock:
            if not self.filter_events(HoldoutEventKind.OPENED_IN_COPY):
                self._append_event(HoldoutEventKind.OPENED_IN_COPY, test_key, evaluation_config)

    def merge_open_events(self, open_events: Iterable[HoldoutEvent]) -> None:
        """Add the `open_events` of the same user's other audits of this file, deduplicated and in time order."""
        with _lock:
            if new_events := [event for event in open_events if event not in self.events]:
                self.events = tuple(sorted((*self.events, *new_events), key=lambda event: event.time))

    def _append_event(self, kind: HoldoutEventKind, test_key: str, evaluation_config: EvaluationConfig) -> None:
        """Append an event with the current UTC time. The caller must hold the lock."""
        timestamp = datetime.now(UTC).isoformat(timespec="seconds")
        self.events = (*self.events, HoldoutEvent(kind, timestamp, test_key, evaluation_config))
