"""Turns a short run of frames into training samples, with the preprocessing and the flow of inference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from movseg.flow.ops import flow_to_sampling_grid
from movseg.image.boxes import repeat_xy
from movseg.image.transforms import downsample_2x
from movseg.networks.config import DECODER_SCALE, FLOW_SCALE, MOTION_SCALE
from movseg.segmentation.background import estimate_background
from movseg.segmentation.cropping import get_cell_slices
from movseg.segmentation.motion import (
    FLOW_ACCUMULATION_FRAMES,
    PairwiseFlow,
    compose_flow_sequence,
    compute_bidirectional_features,
    compute_keyframe_motion_features,
    compute_state_sampling_grid,
    select_frame_motion_features,
)
from movseg.segmentation.preprocessing import apply_gain, estimate_exposure_ratio, estimate_gain
from movseg.training.synthetic.layers import HEIGHT, UNKNOWN_CATEGORY, WIDTH
from movseg.training.synthetic.rendering import RenderedFrame

GRID_SIZE = (WIDTH // DECODER_SCALE, HEIGHT // DECODER_SCALE)
CROP_GRID_SIZE = (16, 12)
"""The (w, h) cells of a frame on which the frame decoder, the costliest module, is trained."""
RANDOM_CROP_PROBABILITY = 0.15
MAX_INSTANCE_COUNT = 23
LABEL_STRIDE = DECODER_SCALE // MOTION_SCALE
DIS_PATCH_STRIDES = (4, 5, 5, 6)
ZERO_FLOW = np.zeros((HEIGHT // LABEL_STRIDE, WIDTH // LABEL_STRIDE, 2), np.float32)

Sample = dict[str, np.ndarray]
"""A keyframe, and a crop of a frame near it under keys that start with `frame_`. See `build_sample`."""


@dataclass(frozen=True)
class SampleIndices:
    """The positions in a clip of one sample's frame and keyframe, and of the adjacent keyframes."""

    frame: int
    keyframe: int
    previous_keyframe: int
    next_keyframe: int


class SampleBuilder:
    """Builds samples from one clip, and estimates each flow between its frames at most once.

    Args:
        frame_indices: The clip's frames.
        load_half_size_image: Returns a frame as (HEIGHT / 2, WIDTH / 2, 3) uint8 RGB.
        load_frame: Returns a frame at full size, with its ground truth.
        distant_images: Half-size frames from a longer span, for the background image.
    """

    def __init__(
        self,
        frame_indices: range,
        load_half_size_image: Callable[[int], np.ndarray],
        load_frame: Callable[[int], RenderedFrame],
        distant_images: Sequence[np.ndarray],
        rng: Generator,
    ) -> None:
        patch_stride = int(rng.choice(DIS_PATCH_STRIDES))

        @cache
        def load_gray_image(index: int) -> np.ndarray:
            return cv2.cvtColor(_normalize_brightness(load_half_size_image(index)), cv2.COLOR_RGB2GRAY)

        @cache
        def estimate_flow(source_index: int, target_index: int) -> PairwiseFlow:
            source, target = load_gray_image(source_index), load_gray_image(target_index)
            return PairwiseFlow.estimate(
                source, target, estimate_exposure_ratio(source, target), patch_stride
            )

        self._frame_indices = frame_indices
        self._load_gray_image, self._estimate_flow = load_gray_image, estimate_flow
        self._load_frame = cache(load_frame)
        self._background = estimate_background([_normalize_brightness(image) for image in distant_images])
        self._rng = rng

    def build_sample(self, indices: SampleIndices) -> Sample:
        """Return the networks' inputs, in their inference shapes and dtypes, and the ground truth."""
        keyframe_index, frame_index = indices.keyframe, indices.frame
        keyframe, frame = self._load_frame(keyframe_index), self._load_frame(frame_index)
        motion_features = compute_keyframe_motion_features(
            self._load_gray_image(keyframe_index),
            self._list_flows(keyframe_index, keyframe_index - FLOW_ACCUMULATION_FRAMES),
            self._list_flows(keyframe_index, keyframe_index + FLOW_ACCUMULATION_FRAMES),
        )
        if frame_index == keyframe_index:
            frame_motion_features = select_frame_motion_features(motion_features)
            other_keyframe_index = keyframe_index
        else:
            frame_motion_features = compute_bidirectional_features(
                self._load_gray_image(frame_index),
                compose_flow_sequence(self._list_flows(frame_index, frame_index - 1)),
                compose_flow_sequence(self._list_flows(frame_index, frame_index + 1)),
            )
            is_after_keyframe = frame_index > keyframe_index
            other_keyframe_index = indices.next_keyframe if is_after_keyframe else indices.previous_keyframe

        corner = self._sample_crop_corner(frame.mask)
        left, top = corner.tolist()
        crop = left, top, left + CROP_GRID_SIZE[0], top + CROP_GRID_SIZE[1]
        full_crop, half_crop, quarter_crop = (
            get_cell_slices(crop, scale) for scale in (DECODER_SCALE, FLOW_SCALE, MOTION_SCALE)
        )
        return {
            "image": _normalize_brightness(keyframe.image),
            "background": self._background,
            "motion_features": motion_features,
            "grid_to_previous": compute_state_sampling_grid(
                self._compose_flows(keyframe_index, indices.previous_keyframe)
            ),
            "grid_to_next": compute_state_sampling_grid(
                self._compose_flows(keyframe_index, indices.next_keyframe)
            ),
            "mask": downsample_2x(downsample_2x(keyframe.mask)),
            "instance_labels": _downsample_labels(keyframe.instance_labels),
            "boxes_xyxy": _pad_instances(keyframe.boxes_xyxy / LABEL_STRIDE, 0),
            "category_indices": _pad_instances(keyframe.category_indices, UNKNOWN_CATEGORY),
            "frame_image": _normalize_brightness(frame.image)[full_crop],
            "frame_background": self._background[half_crop],
            "frame_motion_features": frame_motion_features[:, *quarter_crop],
            "frame_grid_to_keyframe": flow_to_sampling_grid(self._compose_flows(frame_index, keyframe_index))[
                quarter_crop
            ],
            "frame_grid_to_other_keyframe": flow_to_sampling_grid(
                self._compose_flows(frame_index, other_keyframe_index)
            )[quarter_crop],
            "other_keyframe_offset": np.sign(np.int64(other_keyframe_index - keyframe_index))[None],
            "frame_mask": frame.mask[full_crop],
            "frame_instance_labels": _downsample_labels(frame.instance_labels)[quarter_crop],
            "frame_boxes_xyxy": _pad_instances(
                frame.boxes_xyxy / LABEL_STRIDE - repeat_xy(corner * MOTION_SCALE).astype(np.float32), 0
            ),
        }

    def _list_flows(self, source_index: int, target_index: int) -> list[PairwiseFlow]:
        """Return the consecutive flows from one frame toward another, as far as the clip goes."""
        step = 1 if target_index > source_index else -1
        return [
            self._estimate_flow(index, index + step)
            for index in range(source_index, target_index, step)
            if index + step in self._frame_indices
        ]

    def _compose_flows(self, source_index: int, target_index: int) -> np.ndarray:
        composed = compose_flow_sequence(self._list_flows(source_index, target_index))
        return composed.flow if composed else ZERO_FLOW

    def _sample_crop_corner(self, mask: np.ndarray) -> np.ndarray:
        """Return the (x, y) cell at the top left of a crop that usually contains an object boundary."""
        coverage = cv2.resize(mask, GRID_SIZE, interpolation=cv2.INTER_AREA)
        boundary_cells = np.argwhere((coverage > 10) & (coverage < 245))[:, ::-1]
        max_corner = np.subtract(GRID_SIZE, CROP_GRID_SIZE)
        if not len(boundary_cells) or self._rng.random() < RANDOM_CROP_PROBABILITY:
            return self._rng.integers(max_corner + 1)
        offset = self._rng.integers(2, np.subtract(CROP_GRID_SIZE, 2))
        return np.clip(self._rng.choice(boundary_cells) - offset, 0, max_corner)


def _normalize_brightness(image: np.ndarray) -> np.ndarray:
    return apply_gain(image, estimate_gain(image))


def _downsample_labels(labels: np.ndarray) -> np.ndarray:
    centers = labels[LABEL_STRIDE // 2 :: LABEL_STRIDE, LABEL_STRIDE // 2 :: LABEL_STRIDE]
    return centers * (centers <= MAX_INSTANCE_COUNT)


def _pad_instances(values: np.ndarray, fill_value: int) -> np.ndarray:
    """Return a table of fixed length whose row 0 is the background, so that labels index it."""
    table = np.full((1 + MAX_INSTANCE_COUNT, *values.shape[1:]), fill_value, values.dtype)
    table[1 : 1 + len(values)] = values[:MAX_INSTANCE_COUNT]
    return table
