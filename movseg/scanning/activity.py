"""Decides which samples contain a moving object, and where the networks must run to know it.

The networks evaluate short snippets. A label is propagated to the next snippet as long as the pixel change
agrees with it, and where two labels differ, the boundary between them is found by bisection.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from movseg.scanning.change import NOISE_LEVEL, ChangeGate, compute_difference
from movseg.scanning.observation import Observation
from movseg.scanning.sampling import Sample
from movseg.video.frame import Frame

SNIPPET_SAMPLE_COUNT = 5
MIN_ACTIVE_SAMPLE_COUNT = 2
MIN_ACTIVE_SECONDS = 0.3
"""A snippet starts an event if objects are visible in that many samples, or for this long."""
MAX_UNVERIFIED_SECONDS = 0.4
"""The longest novel change that is not evaluated, and the resolution of an event's boundaries."""
MAX_PAUSE_SECONDS = 0.8
"""A positive label is propagated across this long without novel change."""
MAX_PROPAGATION_SECONDS = 4.0
"""A positive label is verified again after this long."""
STATIONARY_SAMPLE_COUNT = 2
"""The snippet at the end of a change has this many samples after it, to tell a stop from an exit."""
STATIONARY_HOLD_SECONDS = 3.0
"""An object that has stopped stays active for this long, which is about what the segmenter does."""
MIN_FOREGROUND_FRACTION = 0.2
"""Of a stationary object's box: the pixels that differ from the scene before the event."""
MIN_RECHECK_SECONDS = 1.5
"""Change that was rejected is evaluated again after this long, in case an object hides in it."""
RECHECK_BACKOFF_FACTOR = 4
RECHECK_AREA_SECONDS = 0.1
"""That interval grows with each negative result, up to this divided by the changed fraction."""

PEAK_CHANGE_RATIO = 2
"""A sample with this much more change than any evaluated one of its event is evaluated too. Otherwise an
object would be seen, and classified, only while it is partly outside the frame."""

ObserveFunction = Callable[[Sequence[Frame]], list[Observation]]


@dataclass
class LabeledSample:
    """A sample and its label. `observation` is None unless the networks evaluated it."""

    sample: Sample
    is_active: bool = False
    observation: Observation | None = None

    @property
    def is_changed(self) -> bool:
        return self.sample.change_map is not None

    def has_stationary_object(self, background: np.ndarray) -> bool:
        """Return True if a detection's box has no change, but differs from the `background` thumbnail.

        The second condition excludes the region that an object has just left, which the networks can mark.
        """
        change_map = self.sample.change_map
        difference = compute_difference(self.sample.thumbnail, background)
        return any(
            (change_map is None or not _crop_box(change_map, detection.box).any())
            and np.mean(_crop_box(difference, detection.box) > 2 * NOISE_LEVEL) >= MIN_FOREGROUND_FRACTION
            for detection in (self.observation.detections if self.observation else ())
        )

    @property
    def changed_pixel_count(self) -> int:
        return 0 if self.sample.change_map is None else int(np.count_nonzero(self.sample.change_map))


class ActivityClassifier:
    """Labels the samples of one video.

    Args:
        gate: The gate that measured the samples' change.
        observe_snippet: Runs the networks.
        max_sample_count: Limit on the look-ahead, which holds decoded frames.
    """

    def __init__(self, gate: ChangeGate, observe_snippet: ObserveFunction, max_sample_count: int) -> None:
        self._gate = gate
        self._observe_snippet = observe_snippet
        self._max_sample_count = max_sample_count
        self._samples: Iterator[Sample] = iter(())
        self._window: list[LabeledSample] = []
        self._recent_samples: list[Sample] = []  # Context for a snippet at the end of the video.
        self._is_active = False
        self._recheck_seconds = MIN_RECHECK_SECONDS
        self._unchecked_seconds = 0.0
        self._unverified_until_seconds = 0.0
        self._peak_changed_count = 0

    def label_samples(self, samples: Iterator[Sample]) -> Generator[LabeledSample]:
        """Yield each of `samples` in order, with a latency of at most a few seconds."""
        self._samples = samples
        hold_end_seconds = -math.inf
        background = None
        while self._fill_window_to(0):
            labeled_count = self._continue_event() if self._is_active else self._search_event()
            labeled_samples, self._window = self._window[:labeled_count], self._window[labeled_count:]
            for labeled in labeled_samples:
                self._gate.decay_tolerance(labeled.sample)
                self._recent_samples = [*self._recent_samples[2 - SNIPPET_SAMPLE_COUNT :], labeled.sample]
                start_seconds = labeled.sample.start_seconds
                if labeled.is_active and labeled.observation and background is not None:
                    is_stationary = labeled.has_stationary_object(background)
                    hold_end_seconds = start_seconds + STATIONARY_HOLD_SECONDS * is_stationary
                labeled.is_active |= start_seconds < hold_end_seconds
                if background is None or not labeled.is_active:
                    background = labeled.sample.thumbnail
                yield labeled

    def _search_event(self) -> int:
        """Label a prefix of the window after an inactive sample, and return its length."""
        self._peak_changed_count = 0
        if not self._window[0].is_changed:
            return 1
        index = 0
        unchecked_seconds = [self._unchecked_seconds]  # Before each index.
        while self._is_within_look_ahead(index):
            sample = self._window[index].sample
            unchecked_seconds.append(unchecked_seconds[-1])
            if sample.change_map is not None:
                unchecked_seconds[-1] += sample.duration_seconds
                if sample.end_seconds > self._unverified_until_seconds and self._gate.is_novel(sample):
                    self._recheck_seconds = MIN_RECHECK_SECONDS
                    return self._verify_from(index)
                if unchecked_seconds[-1] >= self._get_recheck_seconds(sample.change_map):
                    self._recheck_seconds = max(
                        MIN_RECHECK_SECONDS, RECHECK_BACKOFF_FACTOR * unchecked_seconds[-1]
                    )
                    return self._verify_from(index)
            index += 1
        stop = max(1, index // 2)  # The second half stays, in case an event turns out to start in it.
        self._unchecked_seconds = unchecked_seconds[stop]
        return stop

    def _continue_event(self) -> int:
        """Label a prefix of the window after an active sample, and return its length."""
        index = novel_stop = 0
        while self._is_within_look_ahead(index) and self._get_seconds(novel_stop, index) < MAX_PAUSE_SECONDS:
            if self._window[index].sample.gap_seconds:
                break
            index += 1
            if self._gate.is_novel(self._window[index - 1].sample):
                novel_stop = index
        pause = self._window[novel_stop:index]
        is_quiet = bool(pause) and not any(labeled.is_changed for labeled in pause)
        stop = min(index, novel_stop + STATIONARY_SAMPLE_COUNT) if is_quiet else index
        is_interrupted = not self._fill_window_to(index) or self._window[index].sample.gap_seconds > 0
        if is_interrupted and self._get_seconds(0, index) <= MAX_UNVERIFIED_SECONDS:
            self._fill_gap(0, novel_stop, is_active=True)
            self._is_active = False
            return novel_stop
        if is_quiet and novel_stop == 0 and self._recent_samples[-1].change_map is None:
            self._is_active = False  # The last snippet has already seen the object while it is stationary.
            return 0
        return self._verify_from(max(0, stop - SNIPPET_SAMPLE_COUNT))

    def _verify_from(self, start: int) -> int:
        """Evaluate a snippet at `start`, label everything up to its end, and return that end."""
        stop = self._evaluate_snippet(start, continues_event=self._is_active)
        self._resolve_gap(0, start, self._is_active, self._window[start].is_active)
        last = self._window[stop - 1]
        if not last.is_active and last.observation and last.observation.detections:
            # An object appeared too late in the snippet to be confirmed, so the next one starts with it.
            self._is_active = False
            self._unverified_until_seconds = 0.0
            self._recheck_seconds = 0.0
            return max(start + 1, stop - 1)
        self._is_active = last.is_active
        self._unchecked_seconds = 0.0
        self._unverified_until_seconds = last.sample.end_seconds + MAX_UNVERIFIED_SECONDS
        if last.is_active:
            self._recheck_seconds = MIN_RECHECK_SECONDS
        return stop

    def _resolve_gap(self, start: int, stop: int, is_active_before: bool, is_active_after: bool) -> None:
        """Label the samples between two snippets."""
        changed_indices = [index for index in range(start, stop) if self._window[index].is_changed]
        if not changed_indices:
            return
        start = start if is_active_before else changed_indices[0]
        stop = stop if is_active_after else changed_indices[-1] + 1
        is_active = is_active_before or is_active_after
        peak_index = max(changed_indices, key=lambda index: self._window[index].changed_pixel_count)
        has_new_peak = (
            self._window[peak_index].changed_pixel_count > PEAK_CHANGE_RATIO * self._peak_changed_count
        )
        is_settled = is_active_before == is_active_after and not (is_active and has_new_peak)
        if is_settled or self._get_seconds(start, stop) <= MAX_UNVERIFIED_SECONDS:
            self._fill_gap(start, stop, is_active=is_active)
            return
        center = peak_index if is_active_before == is_active_after else (start + stop) // 2
        snippet_start = max(start, center - SNIPPET_SAMPLE_COUNT // 2)
        snippet_stop = self._evaluate_snippet(snippet_start, stop, continues_event=True)
        self._resolve_gap(start, snippet_start, is_active_before, self._window[snippet_start].is_active)
        self._resolve_gap(snippet_stop, stop, self._window[snippet_stop - 1].is_active, is_active_after)

    def _evaluate_snippet(self, start: int, max_stop: int | None = None, *, continues_event: bool) -> int:
        """Run the networks from `start`, label the samples before `max_stop`, and return where they end."""
        self._fill_window_to(start + SNIPPET_SAMPLE_COUNT - 1)
        snippet = self._window[start : start + SNIPPET_SAMPLE_COUNT]
        earlier_samples = [*self._recent_samples, *(labeled.sample for labeled in self._window[:start])]
        context_count = min(SNIPPET_SAMPLE_COUNT - len(snippet), len(earlier_samples))
        samples = earlier_samples[len(earlier_samples) - context_count :]
        samples += [labeled.sample for labeled in snippet]
        observations = self._observe_snippet([_read_sample_frame(sample) for sample in samples])

        is_confirmed = continues_event or _is_object_confirmed(samples, observations)
        boxes_xywh = [box for observation in observations for box in observation.all_boxes_xywh]
        self._gate.record_rejected_change(samples, boxes_xywh)
        snippet = snippet[: None if max_stop is None else max_stop - start]
        for labeled, observation in zip(snippet, observations[context_count:], strict=False):
            labeled.observation = observation
            labeled.is_active = is_confirmed and bool(observation.detections)
            self._peak_changed_count = max(self._peak_changed_count, labeled.changed_pixel_count)
        return start + len(snippet)

    def _fill_gap(self, start: int, stop: int, *, is_active: bool) -> None:
        for labeled in self._window[start:stop]:
            labeled.is_active = is_active

    def _get_recheck_seconds(self, change_map: np.ndarray) -> float:
        changed_fraction = np.count_nonzero(change_map) / change_map.size
        return min(self._recheck_seconds, max(MIN_RECHECK_SECONDS, RECHECK_AREA_SECONDS / changed_fraction))

    def _is_within_look_ahead(self, index: int) -> bool:
        return (
            index < self._max_sample_count
            and self._get_seconds(0, index) < MAX_PROPAGATION_SECONDS
            and self._fill_window_to(index)
        )

    def _fill_window_to(self, index: int) -> bool:
        """Extend the window to `index`, and return False if the video ends before it."""
        missing_count = max(0, index + 1 - len(self._window))
        self._window += map(LabeledSample, islice(self._samples, missing_count))
        return index < len(self._window)

    def _get_seconds(self, start: int, stop: int) -> float:
        if start >= stop:
            return 0.0
        return self._window[stop - 1].sample.end_seconds - self._window[start].sample.start_seconds


def _is_object_confirmed(samples: Sequence[Sample], observations: Sequence[Observation]) -> bool:
    durations = [
        sample.duration_seconds
        for sample, observation in zip(samples, observations, strict=True)
        if observation.detections
    ]
    return len(durations) >= MIN_ACTIVE_SAMPLE_COUNT or sum(durations) >= MIN_ACTIVE_SECONDS


def _crop_box(image: np.ndarray, box: Sequence[float]) -> np.ndarray:
    """Return the pixels that an (x, y, width, height) box, in fractions of the image, touches."""
    x, y, width, height = np.multiply(box, 2 * image.shape[::-1])
    return image[max(0, int(y)) : math.ceil(y + height), max(0, int(x)) : math.ceil(x + width)]


def _read_sample_frame(sample: Sample) -> Frame:
    return replace(sample.read_frame(), duration_seconds=sample.duration_seconds)
