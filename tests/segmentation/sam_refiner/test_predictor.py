"""SAM refinement with the pretrained networks."""

import cv2
import numpy as np
import pytest

from movseg.benchmarks.metrics import compute_iou
from movseg.networks.runtime.torch_runtime import TorchRuntime
from movseg.segmentation.pipeline import Segmenter
from movseg.segmentation.sam_refiner.frame_refinement import FrameRefinement
from movseg.segmentation.sam_refiner.predictor import load_sam_runtime
from movseg.segmentation.settings import Settings
from movseg.video.arrays import frames_from_arrays
from tests.scenes import make_moving_and_static_objects


@pytest.fixture(scope="module")
def best_segmenter():
    return Segmenter(Settings(preset="best", device="cpu"))


def make_coarse_logits(mask):
    return cv2.GaussianBlur(np.roll(mask, 4, (0, 1)) * np.float32(8) - 4, (0, 0), 5)


@pytest.mark.parametrize("runtime_name", ["onnx", "torch"])
def test_refine_frame_recovers_boundary_from_prompts_and_from_memory(runtime_name):
    if runtime_name == "onnx":
        runtime = load_sam_runtime("cpu", None)
    else:
        runtime = TorchRuntime(None, None, "cpu", half_precision=False, with_sam=True, with_backbone=False)
    images, moving_masks, _ = make_moving_and_static_objects(9)
    entries = FrameRefinement(runtime, make_coarse_logits(moving_masks[0]), images[0]).encode_memory_entries()
    ground_truth = moving_masks[8]
    coarse_logits = make_coarse_logits(ground_truth)
    assert compute_iou(coarse_logits > 0, ground_truth) < 0.85
    refinement = FrameRefinement(runtime, coarse_logits, images[8], 8)
    for entries_by_frame in ([], [entries]):
        logits = refinement.refine_regions(entries_by_frame).logits
        assert compute_iou(logits > 0, ground_truth) > 0.94
        soft_boundary_area = (np.abs(logits) < 2).sum()
        assert 0.005 < soft_boundary_area / ground_truth.sum() < 0.3


def test_best_preset_segments_moving_object_but_not_similar_static_object(best_segmenter):
    images, moving_masks, static_masks = make_moving_and_static_objects(4)
    masks = np.array([result.mask for result in best_segmenter.run(frames_from_arrays(images))])
    assert min(map(compute_iou, masks, moving_masks)) > 0.93
    assert not masks[static_masks].any()


def test_best_preset_refines_live_frames(best_segmenter):
    images, moving_masks, _ = make_moving_and_static_objects(4)
    *_, last_result = best_segmenter.run_live(frames_from_arrays(images))
    assert last_result.logits.shape == moving_masks[-1].shape
    assert compute_iou(last_result.mask, moving_masks[-1]) > 0.93
