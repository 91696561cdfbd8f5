"""Decodes the temporal model's keyframe features into logits for every frame."""

import logging
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from movseg.flow.ops import flow_to_sampling_grid, warp_image
from movseg.networks.config import DECODER_SCALE, FLOW_SCALE, MOTION_SCALE, OBJECT_CHANNELS
from movseg.networks.runtime.base import DeviceArray, Runtime, run_batched
from movseg.profiling import profile_section
from movseg.segmentation.base import FramePrediction
from movseg.segmentation.cropping import CropXyxy, find_crops, get_cell_slices
from movseg.segmentation.deduplication import is_duplicate
from movseg.segmentation.instances import ObjectFields
from movseg.segmentation.keyframes import EncodedKeyframe, PendingFrame
from movseg.segmentation.masks import MAX_LOGIT, logits_to_probabilities
from movseg.segmentation.preprocessing import FramePyramid
from movseg.segmentation.temporal import TemporalFeatures
from movseg.video.frame import Frame

logger = logging.getLogger(__name__)

MIN_DECODED_LOGIT = -4.0
"""The frame decoder runs only around the pixels whose logit in an adjacent keyframe is above this."""


@dataclass(frozen=True, slots=True)
class DecodedKeyframe:
    """The keyframe decoder's output.

    Attributes:
        features: (channels, 4h, 4w) float32, whose first channel is the logit.
        candidate_mask: (4h, 4w) bool, True where the logit is above MIN_DECODED_LOGIT and flow exists.
        background: (8h, 8w, 4) uint8 result of `estimate_background`.
    """

    features: DeviceArray
    candidate_mask: np.ndarray
    background: np.ndarray


@dataclass(frozen=True, slots=True)
class FrameDecoderInput:
    """A frame group and the keyframes before and after it. For a keyframe, both are that keyframe."""

    pending_frame: PendingFrame
    previous_keyframe: DecodedKeyframe
    next_keyframe: DecodedKeyframe
    is_keyframe: bool = False


@profile_section("decoder")
def decode_keyframes(
    runtime: Runtime, batch: Sequence[tuple[EncodedKeyframe, TemporalFeatures]]
) -> list[tuple[list[PendingFrame], DecodedKeyframe]]:
    """Run the keyframe decoder. Return each keyframe's output with the frame groups of its interval."""
    samples = [
        (
            temporal_features.attended_features,
            temporal_features.hidden_states,
            keyframe.appearance_features,
            keyframe.motion_skip_features,
            keyframe.pending_frames[-1].pyramid.compute_half_size_image(),
            temporal_features.background,
        )
        for keyframe, temporal_features in batch
    ]
    outputs = run_batched(runtime, "keyframe_decoder", samples, keep_on_device=True)
    batch_logits = runtime.download_arrays([features[0] for (features,) in outputs])
    return [
        (
            keyframe.pending_frames,
            DecodedKeyframe(
                features,
                (logits > MIN_DECODED_LOGIT) & keyframe.pending_frames[-1].has_flow,
                temporal_features.background,
            ),
        )
        for (keyframe, temporal_features), (features,), logits in zip(
            batch, outputs, batch_logits, strict=True
        )
    ]


def iter_frame_decoder_inputs(
    intervals: Iterable[tuple[list[PendingFrame], DecodedKeyframe]],
) -> Generator[FrameDecoderInput]:
    """Yield the frame decoder's input for each frame group in the results of `decode_keyframes`."""
    previous_keyframe = None  # The first interval contains only its keyframe.
    for (*intermediate_frames, pending_keyframe), keyframe in intervals:
        for pending_frame in intermediate_frames:
            yield FrameDecoderInput(pending_frame, previous_keyframe or keyframe, keyframe)
        yield FrameDecoderInput(pending_keyframe, keyframe, keyframe, is_keyframe=True)
        previous_keyframe = keyframe


@profile_section("decoder")
def decode_frames(runtime: Runtime, batch: Sequence[FrameDecoderInput]) -> list[FramePrediction]:
    """Return a prediction for each frame of each group in `batch`, with (16h, 16w) float32 logits."""
    predictions: list[FramePrediction] = []
    for decoder_input, prediction in zip(batch, _run_frame_decoder(runtime, batch), strict=True):
        predictions += _decode_group(runtime, decoder_input, prediction)
    return predictions


def repeat_prediction(prediction: FramePrediction, frame: Frame) -> FramePrediction:
    """Return `prediction` for a later `frame` that is a duplicate of its own."""
    fields = prediction.object_fields and replace(prediction.object_fields, backward_flow=None)
    return FramePrediction(frame, prediction.logits, is_duplicate=True, object_fields=fields)


def _decode_group(
    runtime: Runtime, decoder_input: FrameDecoderInput, prediction: FramePrediction
) -> Generator[FramePrediction]:
    """Yield the predictions of a group, given its first frame's.

    If that has no foreground, all frames share it. Otherwise each frame that is not a duplicate of the
    last decoded one is decoded again, so that the boundary follows small movements.
    """
    pending_frame = decoder_input.pending_frame
    yield prediction
    has_foreground = len(pending_frame.frames) > 1 and prediction.logits.max() >= 0
    decoded_pyramid = pending_frame.pyramid
    for frame in pending_frame.frames[1:]:
        pyramid = FramePyramid.from_image(frame.image, decoded_pyramid.grid_size) if has_foreground else None
        if pyramid is None or is_duplicate(decoded_pyramid, pyramid):
            yield repeat_prediction(prediction, frame)
            continue
        decoded_pyramid = pyramid
        single_frame = replace(
            pending_frame, frames=[frame], pyramid=pyramid, backward_flow=None, is_shot_start=False
        )
        (prediction,) = _run_frame_decoder(runtime, [replace(decoder_input, pending_frame=single_frame)])
        yield prediction


def _run_frame_decoder(runtime: Runtime, batch: Sequence[FrameDecoderInput]) -> list[FramePrediction]:
    """Return the prediction of each group's first frame. Outside its crops, a frame is background."""
    width, height = batch[0].pending_frame.pyramid.grid_size
    crops_by_frame = [find_crops(_find_candidate_pixels(decoder_input)) for decoder_input in batch]
    input_crops = crops_by_frame
    if runtime.prefers_static_shapes:
        input_crops = [[(0, 0, width, height)] if crops else [] for crops in crops_by_frame]
    samples = list(chain.from_iterable(map(_build_samples, batch, input_crops)))
    outputs = iter(run_batched(runtime, "frame_decoder", samples))

    predictions = []
    for decoder_input, crops in zip(batch, crops_by_frame, strict=True):
        logits = np.full((1, DECODER_SCALE * height, DECODER_SCALE * width), -MAX_LOGIT, np.float32)
        objects = np.zeros((OBJECT_CHANNELS, MOTION_SCALE * height, MOTION_SCALE * width), np.float32)
        full_frame_outputs = next(outputs) if crops and runtime.prefers_static_shapes else None
        for crop in crops:
            crop_outputs = _crop_outputs(full_frame_outputs, crop) if full_frame_outputs else next(outputs)
            for target, source in zip(_crop_outputs([logits, objects], crop), crop_outputs, strict=True):
                target[:] = source
        predictions.append(_build_prediction(decoder_input, logits[0], objects, len(crops)))
    return predictions


def _find_candidate_pixels(decoder_input: FrameDecoderInput) -> np.ndarray:
    """Return the (4h, 4w) bool mask of both keyframes' candidates, where they are and warped to the frame."""
    pending_frame = decoder_input.pending_frame
    previous_mask = decoder_input.previous_keyframe.candidate_mask
    next_mask = decoder_input.next_keyframe.candidate_mask
    warped_previous = warp_image(previous_mask * np.uint8(255), pending_frame.flow_to_previous_keyframe)
    warped_next = warp_image(next_mask * np.uint8(255), pending_frame.flow_to_next_keyframe)
    return previous_mask | next_mask | (warped_previous > 0) | (warped_next > 0)


def _build_samples(decoder_input: FrameDecoderInput, crops: list[CropXyxy]) -> list[tuple[DeviceArray, ...]]:
    """Return the frame decoder's inputs for each of `crops`."""
    if not crops:
        return []
    pending_frame = decoder_input.pending_frame
    motion_features = pending_frame.get_motion_features()
    grid_to_previous = flow_to_sampling_grid(pending_frame.flow_to_previous_keyframe)
    grid_to_next = flow_to_sampling_grid(pending_frame.flow_to_next_keyframe)
    return [
        (
            pending_frame.pyramid.decoder_image[get_cell_slices(crop, DECODER_SCALE)],
            decoder_input.next_keyframe.background[get_cell_slices(crop, FLOW_SCALE)],
            motion_features[:, *get_cell_slices(crop, MOTION_SCALE)],
            decoder_input.previous_keyframe.features,
            grid_to_previous[get_cell_slices(crop, MOTION_SCALE)],
            decoder_input.next_keyframe.features,
            grid_to_next[get_cell_slices(crop, MOTION_SCALE)],
        )
        for crop in crops
    ]


def _crop_outputs(outputs: list[np.ndarray], crop: CropXyxy) -> list[np.ndarray]:
    """Return views of `crop` in a frame's logits and object predictions."""
    logits, objects = outputs
    return [
        logits[:, *get_cell_slices(crop, DECODER_SCALE)],
        objects[:, *get_cell_slices(crop, MOTION_SCALE)],
    ]


def _build_prediction(
    decoder_input: FrameDecoderInput, logits: np.ndarray, objects: np.ndarray, crop_count: int
) -> FramePrediction:
    pending_frame = decoder_input.pending_frame
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug(
            "frame %d: unrefined_peak_probability=%.3f crop_count=%d is_keyframe=%s group_size=%d",
            pending_frame.frames[0].index,
            logits_to_probabilities(logits.max()),
            crop_count,
            decoder_input.is_keyframe,
            len(pending_frame.frames),
        )
    fields = ObjectFields(objects, pending_frame.backward_flow)
    return FramePrediction(pending_frame.frames[0], logits, pending_frame.is_shot_start, object_fields=fields)
