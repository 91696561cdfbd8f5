from types import SimpleNamespace

import numpy as np
import pytest

from movseg.networks.config import OBJECT_CHANNELS
from movseg.segmentation import decoding
from movseg.segmentation.cropping import find_crops, get_cell_slices
from movseg.segmentation.decoding import DecodedKeyframe, FrameDecoderInput, decode_frames
from movseg.segmentation.keyframes import PendingFrame
from movseg.segmentation.masks import MAX_LOGIT
from movseg.segmentation.preprocessing import FramePyramid
from movseg.video.arrays import frames_from_arrays
from tests.scenes import make_background, make_moving_and_static_objects

GRID_SIZE = (24, 12)
MAP_SHAPE = (48, 96)


class FakeRuntime:
    """The logits are the image's red channel, and the object predictions are motion channels."""

    def __init__(self, batch_size, prefers_static_shapes):
        self.batch_size, self.prefers_static_shapes = batch_size, prefers_static_shapes
        self.input_shapes = []

    def run(self, module_name, images, backgrounds, motion_features, *other_inputs, keep_on_device):
        self.input_shapes += [image.shape[:2] for image in images]
        return [np.float32(images)[:, None, ..., 0], np.float32(motion_features)[:, :OBJECT_CHANNELS]]


def make_keyframe(points_xy):
    candidate_mask = np.zeros(MAP_SHAPE, bool)
    for x, y in points_xy:
        candidate_mask[y, x] = True
    return DecodedKeyframe(None, candidate_mask, np.zeros((96, 192, 4), np.uint8))


def make_input(seed, previous_points_xy, next_points_xy, get_motion_features=None):
    motion_features = np.random.default_rng(seed).integers(1, 127, (12, *MAP_SHAPE), np.int8)
    flow = np.zeros((*MAP_SHAPE, 2), np.float32)
    pending_frame = PendingFrame(
        [SimpleNamespace(index=seed)],
        FramePyramid.from_image(make_background((384, 192), seed), GRID_SIZE),
        get_motion_features or (lambda: motion_features),
        flow,
        flow,
    )
    return FrameDecoderInput(pending_frame, make_keyframe(previous_points_xy), make_keyframe(next_points_xy))


@pytest.mark.parametrize(("batch_size", "prefers_static_shapes"), [(1, False), (8, True)])
def test_decode_frames_fills_only_each_frames_own_crops(batch_size, prefers_static_shapes):
    batch = [make_input(0, [(0, 0)], [(95, 47)]), make_input(1, [], []), make_input(2, [], [(50, 20)])]
    runtime = FakeRuntime(batch_size, prefers_static_shapes)
    for item, prediction in zip(batch, decode_frames(runtime, batch), strict=True):
        expected_logits = np.full((192, 384), -MAX_LOGIT)
        expected_objects = np.zeros((OBJECT_CHANNELS, *MAP_SHAPE))
        for crop in find_crops(item.previous_keyframe.candidate_mask | item.next_keyframe.candidate_mask):
            pixels, cells = get_cell_slices(crop, 16), get_cell_slices(crop, 4)
            expected_logits[pixels] = item.pending_frame.pyramid.decoder_image[*pixels, 0]
            expected_objects[:, *cells] = item.pending_frame.get_motion_features()[:OBJECT_CHANNELS, *cells]
        np.testing.assert_array_equal(prediction.logits, expected_logits)
        np.testing.assert_array_equal(prediction.object_fields.predictions, expected_objects)
    if prefers_static_shapes:
        assert runtime.input_shapes == [(192, 384)] * 2
    else:
        assert len(runtime.input_shapes) == 3
        assert np.max(runtime.input_shapes) <= 80


def test_decode_frames_follows_an_object_that_is_far_from_both_keyframe_positions():
    item = make_input(0, [(8, 20)], [(88, 20)])
    item.pending_frame.flow_to_previous_keyframe[20, 48] = (-40, 0)
    (prediction,) = decode_frames(FakeRuntime(1, False), [item])
    assert prediction.logits[4 * 20, 4 * 48] >= 0
    assert prediction.logits[4 * 20, 4 * 28] == -MAX_LOGIT


def test_decode_frames_computes_nothing_without_candidates():
    runtime = FakeRuntime(1, False)
    item = make_input(0, [], [], get_motion_features=lambda: pytest.fail("motion features were computed"))
    (prediction,) = decode_frames(runtime, [item])
    assert (prediction.logits == -MAX_LOGIT).all()
    assert runtime.input_shapes == []


@pytest.mark.parametrize("method_name", ["run", "run_live"])
def test_shot_without_flow_is_empty_whatever_the_keyframe_decoder_predicts(
    segmenter, monkeypatch, method_name
):
    monkeypatch.setattr(decoding, "MIN_DECODED_LOGIT", -np.inf)
    frames = list(frames_from_arrays(make_moving_and_static_objects(1)[0] * 2))
    results = list(getattr(segmenter, method_name)(frames))
    assert [result.logits.max() for result in results] == [-MAX_LOGIT] * 2


@pytest.mark.parametrize("offset", [-90, 110])
def test_lighting_change_alone_is_empty_whatever_the_keyframe_decoder_predicts(
    segmenter, monkeypatch, offset
):
    monkeypatch.setattr(decoding, "MIN_DECODED_LOGIT", -np.inf)
    (image,), _, _ = make_moving_and_static_objects(1)
    shifted = np.clip(image.astype(int) + offset, 0, 255).astype(np.uint8)
    results = list(segmenter.run(frames_from_arrays([image, image, shifted, shifted])))
    assert [result.logits.max() for result in results] == [-MAX_LOGIT] * 4


def test_cropped_decoding_matches_full_frame_decoding(segmenter, monkeypatch):
    frames = list(frames_from_arrays(make_moving_and_static_objects(6)[0]))
    masks = np.array([result.mask for result in segmenter.run(frames)])
    monkeypatch.setattr(decoding, "MIN_DECODED_LOGIT", -np.inf)
    expected_masks = np.array([result.mask for result in segmenter.run(frames)])
    assert (masks != expected_masks).sum() < 0.002 * expected_masks.sum()
