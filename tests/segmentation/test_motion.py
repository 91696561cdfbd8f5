import cv2
import numpy as np

from movseg.networks.config import MOTION_QUANTIZATION_SCALE
from movseg.segmentation.motion import (
    FLOW_NOISE_PIXELS,
    PairwiseFlow,
    compute_bidirectional_features,
    compute_keyframe_motion_features,
    select_frame_motion_features,
)
from movseg.segmentation.preprocessing import FramePyramid
from tests.scenes import make_moving_and_static_objects


def test_bidirectional_features_point_forward_in_time_and_ignore_camera_pan():
    images, moving_masks, static_masks = make_moving_and_static_objects(3)
    previous, current, following = (FramePyramid.from_image(image, (32, 18)).gray_image for image in images)
    backward, forward = PairwiseFlow.estimate(current, previous), PairwiseFlow.estimate(current, following)
    features = compute_bidirectional_features(current, backward, forward) / MOTION_QUANTIZATION_SCALE
    moving_mask = cv2.resize(moving_masks[1].view(np.uint8), (128, 72)) > 0
    static_mask = cv2.resize(static_masks[1].view(np.uint8), (128, 72)) > 0
    for x_channel in (0, 6):
        assert np.median(features[x_channel][moving_mask]) > 0.7
        assert abs(np.median(features[x_channel][static_mask])) < 0.05


def compute_geometry_features(flow):
    """Return the dequantized features of a (72, 128, 2) flow between featureless images."""
    image = np.zeros((144, 256), np.uint8)
    features = PairwiseFlow(image, image, np.float32(flow)).compute_motion_features(with_geometry=True)
    return features / MOTION_QUANTIZATION_SCALE


def test_geometry_features_encode_camera_translation_logarithmically():
    features = compute_geometry_features(np.full((72, 128, 2), (0.6, -0.8)))
    log_magnitude = np.log1p(1 / FLOW_NOISE_PIXELS) / 2
    expected = np.array([0.6, -0.8, 1])[:, None, None] * np.full((72, 128), log_magnitude)
    np.testing.assert_allclose(features[6:9], expected, atol=1 / MOTION_QUANTIZATION_SCALE)
    assert not features[:6].any()


def test_epipolar_feature_separates_independent_motion_from_parallax():
    rows, columns = np.indices((72, 128))
    inverse_depth = 2 + np.sin(rows / 5) * np.cos(columns / 7)
    flow = np.dstack([inverse_depth, np.zeros_like(inverse_depth)])
    object_mask = (abs(rows - 36) < 5) & (abs(columns - 64) < 5)
    flow[object_mask, 1] = 2
    features = compute_geometry_features(flow)
    assert np.median(features[3][~object_mask]) > 0.5  # The homography leaves a residual.
    assert features[9][~object_mask].max() < 0.1
    np.testing.assert_allclose(features[9][object_mask], np.log1p(2 / FLOW_NOISE_PIXELS) / 2, atol=0.05)


def test_backward_features_are_negated_without_overflow():
    image = np.zeros((144, 256), np.uint8)
    flow = np.full((72, 128, 2), (3, -2), np.float32)
    flow[30:33, 60:63] += (9, -9)  # Far above the peak quantile, so the residual saturates.
    forward, backward = PairwiseFlow(image, image, flow), PairwiseFlow(image, image, -flow)
    features = compute_bidirectional_features(image, backward, forward, with_geometry=True).astype(int)
    np.testing.assert_array_equal(features[[0, 1, 10, 11], 31, 61], [127, -127, 127, -127])
    np.testing.assert_allclose(features[:9], features[10:19], atol=1)


def test_frame_features_selected_from_a_keyframe_equal_those_computed_directly():
    images, _, _ = make_moving_and_static_objects(3)
    previous, current, following = (FramePyramid.from_image(image, (16, 10)).gray_image for image in images)
    backward, forward = PairwiseFlow.estimate(current, previous), PairwiseFlow.estimate(current, following)
    features = select_frame_motion_features(compute_keyframe_motion_features(current, [backward], [forward]))
    np.testing.assert_array_equal(features, compute_bidirectional_features(current, backward, forward))
