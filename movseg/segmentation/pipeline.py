"""The segmentation pipeline: one streaming pass, in memory that does not depend on the video's length."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import cache, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Self

from movseg.concurrency import QUEUED_TASKS_PER_MAP, CpuLimiter, WorkerPool, get_cpu_count
from movseg.errors import SetupError, translate_os_errors
from movseg.flow.dis import DEFAULT_PATCH_STRIDE
from movseg.networks.feature_extractor import FeatureExtractor, compute_patch_grid
from movseg.networks.keyframe.weights import read_model_config
from movseg.networks.runtime.factory import load_runtime, select_device
from movseg.networks.weights import DEFAULT_WEIGHTS_PATH, read_model_type
from movseg.profiling import profile_section
from movseg.segmentation import online, temporal
from movseg.segmentation.base import FramePrediction, MaskPredictor, SegmentationResult
from movseg.segmentation.batching import compute_pending_weight, map_batches
from movseg.segmentation.decoding import decode_frames, decode_keyframes, iter_frame_decoder_inputs
from movseg.segmentation.deduplication import group_duplicate_frames
from movseg.segmentation.flow_estimation import estimate_bidirectional_flow, load_flow_provider
from movseg.segmentation.keyframes import (
    EncodedKeyframe,
    KeyframeInterval,
    encode_keyframes,
    select_keyframes,
)
from movseg.segmentation.masks import apply_threshold, group_duplicate_predictions
from movseg.segmentation.preprocessing import preprocess_frames
from movseg.segmentation.refiners import FrameRefiner, load_refiner
from movseg.segmentation.settings import PRESETS, Settings
from movseg.segmentation.shot_detection import split_at_shot_boundary
from movseg.storage.hashing import compute_file_sha256
from movseg.video.frame import Frame


class Segmenter:
    """The VideoSegmenter for trained weights: it predicts logits, refines them and applies the threshold.

    Raises:
        SetupError: If the weights, a pretrained model, the device or an optional package is unavailable.
    """

    def __init__(self, settings: Settings) -> None:
        refiner_name = settings.refine or PRESETS[settings.preset].refine
        weights_path = settings.weights or DEFAULT_WEIGHTS_PATH
        self.settings = replace(settings, refine=refiner_name)
        self.device = select_device(settings.device)
        self.thread_count = settings.threads or get_cpu_count()
        self.cpu_limiter = CpuLimiter(self.thread_count)
        predictor_type = _select_predictor_type(weights_path)
        with translate_os_errors(SetupError, weights_path):
            self.weights_sha256 = compute_file_sha256(weights_path)
        self._refiner = load_refiner(refiner_name, self.device, settings.backbone)
        self._predictor = predictor_type(self._get_predictor_settings(), self.device)
        if not self._predictor.detects_shot_boundaries:
            # Context from other frames could come from another shot.
            self._refiner = FrameRefiner(self._refiner.refine_frame)

    def run(self, frames: Iterable[Frame]) -> Generator[SegmentationResult]:
        """Yield a result for each frame, in order. Another thread reads `frames`, 100 to 300 ahead."""
        with closing(WorkerPool(self.cpu_limiter)) as pool:
            predictions = self._predictor.predict_offline(frames, pool)
            predictions = self._refiner.refine_sequence(predictions, pool)
            groups = group_duplicate_predictions(predictions)
            threshold_group = partial(apply_threshold, self.settings.threshold)
            for results in pool.map_items(
                threshold_group, groups, get_weight=lambda group: compute_pending_weight(len(group))
            ):
                yield from results

    def run_live(self, frames: Iterable[Frame]) -> Generator[SegmentationResult]:
        """Yield a result for each frame without waiting for later ones. Another thread reads `frames`."""
        with closing(WorkerPool(self.cpu_limiter)) as pool:
            for prediction in self._predictor.predict_online(frames, pool):
                with self.cpu_limiter.acquire_slot():
                    if not prediction.is_duplicate:
                        with profile_section("edges"):
                            logits = self._refiner.refine_frame(prediction.logits, prediction.frame.image)
                    (result,) = apply_threshold(self.settings.threshold, [replace(prediction, logits=logits)])
                yield result

    def get_resume_index(self, frame_index: int) -> int:
        return temporal.get_resume_index(frame_index - self._refiner.context_frame_count)

    def with_flow_directory(self, flow_directory: Path) -> Self:
        segmenter = copy(self)
        segmenter.settings = replace(self.settings, flow_from=flow_directory)
        segmenter._predictor = self._predictor.with_settings(segmenter._get_predictor_settings())
        return segmenter

    def get_run_metadata(self) -> dict[str, Any]:
        return {
            "settings": {"preset": self.settings.preset, "refine": self.settings.refine},
            "flow": self.settings.flow_config.compute_fingerprint(),
            "device": self.device,
            "weights_sha256": self.weights_sha256,
        }

    def _get_predictor_settings(self) -> Settings:
        weights_path = self.settings.weights or DEFAULT_WEIGHTS_PATH
        return replace(self.settings, weights=weights_path, threads=self.thread_count)


class KeyframePredictor:
    """The MaskPredictor for keyframe weights, such as the packaged ones."""

    detects_shot_boundaries = True

    def __init__(self, settings: Settings, device: str) -> None:
        self._preset = PRESETS[settings.preset]
        config = read_model_config(settings.weights or DEFAULT_WEIGHTS_PATH)
        if not config.supports_coarse_backbone:
            self._preset = replace(
                self._preset,
                backbone_patch_count=self._preset.patch_count,
                flow_patch_stride=DEFAULT_PATCH_STRIDE,
            )
        self._predicts_objects = config.predicts_objects
        self._device = device
        self._flow_provider = load_flow_provider(settings.flow_config, device)
        self._runtime = load_runtime(device, settings.weights, settings.backbone)

    def predict_offline(self, frames: Iterable[Frame], pool: WorkerPool) -> Iterator[FramePrediction]:
        """Chain the steps. Each is lazy; `map_items` runs one in parallel, `prefetch_items` in a thread."""
        runtime, cpu_limiter = self._runtime, pool.cpu_limiter
        max_pending_pairs = cpu_limiter.slot_count + QUEUED_TASKS_PER_MAP

        preprocessed_frames = preprocess_frames(frames, self._preset.patch_count, cpu_limiter)
        groups = pool.prefetch_items(group_duplicate_frames(preprocessed_frames, cpu_limiter), max_pending=2)

        estimate_flow = partial(
            estimate_bidirectional_flow, self._flow_provider, patch_stride=self._preset.flow_patch_stride
        )
        pairs = pool.map_items(
            estimate_flow,
            pairwise(chain(groups, [None])),
            max_pending_pairs,
            lambda pair: compute_pending_weight(len(pair[0].frames)) if pair[0] else 1,
        )
        intervals = select_keyframes(map(split_at_shot_boundary, pairs), self._preset)

        run_step = partial(map_batches, pool, runtime.batch_size)
        keyframes = run_step(self._make_encoder(), intervals, lambda interval: interval.frames)
        keyframes_with_features = temporal.run_temporal_model(runtime, keyframes, cpu_limiter)
        decoded_intervals = run_step(
            partial(decode_keyframes, runtime), keyframes_with_features, lambda pair: pair[0].frames
        )
        decoder_inputs = iter_frame_decoder_inputs(decoded_intervals)
        predictions = run_step(
            partial(decode_frames, runtime), decoder_inputs, lambda item: item.pending_frame.frames
        )
        return self._drop_untrained_outputs(predictions)

    def predict_online(self, frames: Iterable[Frame], pool: WorkerPool) -> Iterator[FramePrediction]:
        """Schedule frames in a reader thread, and decode them in the calling thread."""
        preprocessed_frames = preprocess_frames(frames, self._preset.patch_count, pool.cpu_limiter)
        scheduled_frames = online.schedule_frames(
            preprocessed_frames, self._preset, self._flow_provider, self._make_encoder(), pool
        )
        # A live source is normally blocked until its next frame, so closing the pool does not wait for it.
        prefetched_frames = pool.prefetch_items(
            scheduled_frames, online.MAX_KEYFRAME_INTERVAL + 1, join_timeout_seconds=0
        )
        predictions = online.decode_scheduled_frames(self._runtime, prefetched_frames, pool.cpu_limiter)
        return self._drop_untrained_outputs(predictions)

    def with_settings(self, settings: Settings) -> Self:
        predictor = copy(self)
        predictor._flow_provider = load_flow_provider(settings.flow_config, self._device)
        return predictor

    def _drop_untrained_outputs(self, predictions: Iterator[FramePrediction]) -> Iterator[FramePrediction]:
        if self._predicts_objects:
            return predictions
        return (replace(prediction, object_fields=None) for prediction in predictions)

    def _make_encoder(self) -> Callable[[list[KeyframeInterval]], list[EncodedKeyframe]]:
        """Return `encode_keyframes` for one video, whose grid size is known only from its first frame."""
        get_feature_extractor = cache(partial(FeatureExtractor, self._runtime))

        def encode_intervals(intervals: list[KeyframeInterval]) -> list[EncodedKeyframe]:
            grid_size = compute_patch_grid(
                intervals[0].groups[0].frames[0].size, self._preset.backbone_patch_count
            )
            return encode_keyframes(self._runtime, get_feature_extractor(grid_size), intervals)

        return encode_intervals


def _select_predictor_type(weights_path: Path) -> Callable[[Settings, str], MaskPredictor]:
    if read_model_type(weights_path) == "two_stream":
        from movseg.segmentation.two_stream.predictor import TwoStreamPredictor  # Imports torch.

        return TwoStreamPredictor
    return KeyframePredictor
