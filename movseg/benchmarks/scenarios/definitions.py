"""The registry of scenarios: each one's name, clips and acceptance criterion."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from movseg.benchmarks.scenarios import clips, effects, metrics, perspective
from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.benchmarks.scenarios.clips import LayeredClip
from movseg.benchmarks.scenarios.rendering import Scene, SyntheticClip

RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}
REFERENCE_SCENARIO = "ordinary"


@dataclass(frozen=True)
class AcceptanceCriterion:
    compute_score: Callable[..., float]
    """Receives the `ClipPredictions` of each of the scenario's clips, in order."""
    unit: str
    relation: Literal["<", "<=", ">="]
    target: float

    def is_satisfied(self, score: float) -> bool:
        return RELATIONS[self.relation](score, self.target)


@dataclass(frozen=True)
class Scenario:
    name: str
    criterion: AcceptanceCriterion
    build_clips: Callable[[AssetSampler], Mapping[str, SyntheticClip[Scene]]]
    """Returns clips by name. A name that occurs in several scenarios must denote the same clip."""
    seed_name: str


MAX_FALSE_POSITIVES = AcceptanceCriterion(
    metrics.compute_false_positive_rate, "% false-positive pixels", "<", 0.1
)
MAX_DISTRACTOR_ERROR = AcceptanceCriterion(
    metrics.compute_distractor_error_rate, "% of static objects' pixels", "<", 2
)
MIN_OBJECT_RECALL = AcceptanceCriterion(metrics.compute_object_recall, "% of objects detected", ">=", 90)
MIN_FRAME_RECALL = AcceptanceCriterion(
    metrics.compute_frame_recall, "% of frames with a detection", ">=", 100
)
MIN_STOPPED_IOU = AcceptanceCriterion(metrics.compute_stopped_iou, "J during the stop", ">=", 70)
MAX_IOU_CHANGE = AcceptanceCriterion(metrics.compute_max_iou_change, "maximum change in J", "<=", 10)
SHOT_INDEPENDENCE = AcceptanceCriterion(
    metrics.compute_shot_independence, "% of independent shots", ">=", 100
)
MIN_IOU = AcceptanceCriterion(metrics.compute_mean_iou, "J", ">=", 70)
MAX_IOU_DROP = AcceptanceCriterion(metrics.compute_iou_drop, "J drop from ordinary", "<=", 3)
MAX_IOU_DIFFERENCE = AcceptanceCriterion(
    metrics.compute_absolute_iou_difference, "J difference from ordinary", "<=", 5
)


def _define_scenario(
    name: str, build_clip: Callable[[AssetSampler], SyntheticClip[Scene]], criterion: AcceptanceCriterion
) -> Scenario:
    return Scenario(name, criterion, lambda assets: {name: build_clip(assets)}, seed_name=name)


def _define_variant(
    name: str,
    transform_clip: Callable[[LayeredClip], LayeredClip],
    criterion: AcceptanceCriterion = MAX_IOU_DROP,
) -> Scenario:
    def build_clips(assets: AssetSampler) -> dict[str, LayeredClip]:
        reference_clip = clips.build_reference_clip(assets)
        return {REFERENCE_SCENARIO: reference_clip, name: transform_clip(reference_clip)}

    return Scenario(name, criterion, build_clips, seed_name=REFERENCE_SCENARIO)


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        _define_scenario("pan", clips.build_pan_clip, MAX_FALSE_POSITIVES),
        _define_scenario("zoom", clips.build_zoom_clip, MAX_FALSE_POSITIVES),
        _define_scenario("shake", clips.build_shake_clip, MAX_FALSE_POSITIVES),
        _define_scenario("exposure", clips.build_exposure_clip, MAX_FALSE_POSITIVES),
        _define_scenario("fade", clips.build_fade_clip, MAX_FALSE_POSITIVES),
        _define_scenario("noise", clips.build_noise_clip, MAX_FALSE_POSITIVES),
        _define_scenario("text", clips.build_text_clip, MAX_FALSE_POSITIVES),
        _define_scenario("day-night", clips.build_day_night_clip, MAX_FALSE_POSITIVES),
        _define_scenario("refocus", clips.build_refocus_clip, MAX_FALSE_POSITIVES),
        _define_scenario("rain", clips.build_rain_clip, MAX_FALSE_POSITIVES),
        _define_scenario("water", clips.build_water_clip, MAX_FALSE_POSITIVES),
        _define_scenario("orbit", perspective.build_orbit_clip, MAX_FALSE_POSITIVES),
        _define_scenario("photo-set", perspective.build_photo_set_clip, MAX_FALSE_POSITIVES),
        _define_scenario("parked", clips.build_static_distractor_clip, MAX_DISTRACTOR_ERROR),
        _define_scenario("parallax", clips.build_parallax_clip, MAX_DISTRACTOR_ERROR),
        _define_scenario("several", clips.build_multi_object_clip, MIN_OBJECT_RECALL),
        _define_scenario("small", clips.build_small_object_clip, MIN_OBJECT_RECALL),
        _define_scenario("burst", clips.build_burst_clip, MIN_FRAME_RECALL),
        _define_scenario("driving", perspective.build_driving_clip, MIN_IOU),
        _define_scenario("boat", clips.build_boat_clip, MIN_IOU),
        _define_scenario("resting", clips.build_resting_body_clip, MIN_IOU),
        _define_scenario("close-up", clips.build_close_up_clip, MIN_IOU),
        _define_scenario("stop", clips.build_stop_clip, MIN_STOPPED_IOU),
        _define_scenario("steady", clips.build_steady_clip, MAX_IOU_CHANGE),
        Scenario("cut", SHOT_INDEPENDENCE, clips.build_cut_clips, seed_name="cut"),
        _define_scenario(REFERENCE_SCENARIO, clips.build_reference_clip, MIN_IOU),
        _define_variant("5fps", partial(clips.resample_clip, frame_rate=5, frame_count=5)),
        _define_variant("120fps", partial(clips.resample_clip, frame_rate=120, frame_count=40)),
        _define_variant("repeated", clips.duplicate_frames),
        _define_variant("portrait", lambda clip: replace(clip, size=(480, 854))),
        _define_variant("square", lambda clip: replace(clip, size=(640, 640))),
        _define_variant("night", clips.apply_night_sensor),
        _define_variant(
            "h264", lambda clip: replace(clip, transcode=effects.transcode_h264), MAX_IOU_DIFFERENCE
        ),
        _define_variant(
            "jpeg", lambda clip: replace(clip, transcode=effects.transcode_jpeg), MAX_IOU_DIFFERENCE
        ),
        _define_variant(
            "resized", lambda clip: replace(clip, transcode=effects.downscale_frames), MAX_IOU_DIFFERENCE
        ),
    )
}
