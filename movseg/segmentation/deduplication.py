"""Groups consecutive frames that do not differ, so that flow and the networks process each group once."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from movseg.concurrency import CpuLimiter
from movseg.profiling import profile_section
from movseg.segmentation.motion import PairwiseFlow
from movseg.segmentation.preprocessing import FramePyramid
from movseg.video.frame import Frame

BLOCK_FRAME_COUNT = 48
"""No group or keyframe interval crosses a multiple of this frame index, so a run can resume at one."""
MAX_GROUP_SIZE = 8
FAILED_FLOW_ERROR_PIXELS = 12
"""From this forward-backward error on, the flow misses an object, as between the stills of a burst."""
DUPLICATE_THRESHOLD = 6
"""The largest difference between the thumbnails of duplicates, in gray levels."""
NOISE_TOLERANCE_FACTOR = 8
"""A pixel of a near-duplicate may differ by this multiple of the mean difference..."""
MAX_NOISE_TOLERANCE = 12
"""...up to this many gray levels..."""
JITTER_TOLERANCE = 0.15
"""...plus this fraction of the local contrast, which lets an edge move by about 2 pixels at 480p."""
MAX_EXPOSURE_DRIFT = 1.2
POOLING_KERNEL_SIZE = (4, 4)


@dataclass(slots=True)
class FrameGroup:
    """Consecutive frames that are near-duplicates of the first. Flow estimation sets the other attributes.

    Attributes:
        frames: From 1 to MAX_GROUP_SIZE frames.
        pyramid: The first frame's pyramid.
        backward_flow: Flow to the previous group; None at the start of a shot.
        forward_flow: Flow to the next group; None at the end of a shot.
        flow_consistency_error: Peak forward-backward error of the flow from the previous group, in pixels.
        follows_discontinuity: True if that flow failed, because of a shot boundary or very fast motion.
    """

    frames: list[Frame]
    pyramid: FramePyramid
    backward_flow: PairwiseFlow | None = None
    forward_flow: PairwiseFlow | None = None
    flow_consistency_error: float = 0
    follows_discontinuity: bool = False

    @property
    def is_block_end(self) -> bool:
        return (self.frames[-1].index + 1) % BLOCK_FRAME_COUNT == 0

    @property
    def follows_failed_flow(self) -> bool:
        if self.backward_flow and self.backward_flow.spans_lighting_change:
            return True
        return self.flow_consistency_error >= FAILED_FLOW_ERROR_PIXELS

    @property
    def can_append_frame(self) -> bool:
        return len(self.frames) < MAX_GROUP_SIZE and not self.is_block_end


FrameGroupPair = tuple[FrameGroup, FrameGroup | None]
"""A group and the next one, which is None at the end of the video."""


def group_duplicate_frames(
    preprocessed_frames: Iterable[tuple[Frame, FramePyramid]], cpu_limiter: CpuLimiter
) -> Generator[FrameGroup]:
    """Yield groups that contain every frame once, in order."""
    group = None
    for frame, pyramid in preprocessed_frames:
        if group is not None:
            with cpu_limiter.acquire_slot(), profile_section("flow"):
                is_in_group = group.can_append_frame and is_near_duplicate(group.pyramid, pyramid)
            if is_in_group:
                group.frames.append(frame)
                continue
            yield group
        group = FrameGroup([frame], pyramid)
    if group is not None:
        yield group


def is_duplicate(earlier: FramePyramid, later: FramePyramid) -> bool:
    """Return True if no thumbnail pixel differs by more than DUPLICATE_THRESHOLD."""
    return cv2.norm(earlier.thumbnail, later.thumbnail, cv2.NORM_INF) <= DUPLICATE_THRESHOLD


def is_near_duplicate(earlier: FramePyramid, later: FramePyramid) -> bool:
    """Return True if sensor noise, exposure drift and camera jitter explain all differences."""
    if is_duplicate(earlier, later):
        return True
    earlier_gray = cv2.cvtColor(earlier.thumbnail, cv2.COLOR_RGB2GRAY).astype(np.float32)
    later_gray = cv2.cvtColor(later.thumbnail, cv2.COLOR_RGB2GRAY).astype(np.float32)
    gain = np.clip(
        (earlier_gray.mean() + 1) / (later_gray.mean() + 1), 1 / MAX_EXPOSURE_DRIFT, MAX_EXPOSURE_DRIFT
    )
    difference = gain * later_gray - earlier_gray
    absolute_difference = np.abs(difference)
    noise_tolerance = np.clip(
        NOISE_TOLERANCE_FACTOR * absolute_difference.mean(), DUPLICATE_THRESHOLD, MAX_NOISE_TOLERANCE
    )
    local_contrast = cv2.morphologyEx(earlier_gray, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    tolerance = noise_tolerance + JITTER_TOLERANCE * local_contrast
    if (absolute_difference > tolerance).any():
        return False
    # Noise and jitter average out over a neighborhood; a low-contrast moving object does not.
    pooled_difference = np.abs(cv2.blur(difference, POOLING_KERNEL_SIZE))
    return bool((pooled_difference <= cv2.blur(tolerance, POOLING_KERNEL_SIZE) / 2).all())
