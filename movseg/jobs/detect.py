"""Object detection over an input's images, with a JSON file and optional drawings as outputs."""

import json
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from movseg.concurrency import create_worker_pool, get_cpu_count, map_bounded
from movseg.detection.detector import Detector
from movseg.detection.proposals import Proposals
from movseg.detection.results import Detection
from movseg.image.drawing import draw_boxes
from movseg.image.encoding import encode_jpeg
from movseg.image.listing import list_image_files
from movseg.progress import ProgressCallback
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.storage.hashing import compute_input_fingerprint
from movseg.storage.output_directory import OutputDirectory
from movseg.storage.output_file import OutputFileType
from movseg.video.image_source import ImageSource, InputImage

SCORE_DECIMALS = 6
REQUIRED_JSON_KEYS = {"image", "label", "bbox", "score"}


def _is_detections_document(document: object) -> bool:
    """Return whether parsed JSON is a list, possibly empty, of rows as `movseg detect` writes them."""
    return isinstance(document, list) and all(
        isinstance(row, dict) and row.keys() - {"frame"} == REQUIRED_JSON_KEYS for row in document
    )


DETECTIONS_FILE = OutputFileType("an output file of `movseg detect`", _is_detections_document)


@dataclass(frozen=True)
class ImageDetections:
    """The detections of one image, by descending score.

    Attributes:
        input_image: The image in which they were found.
        detections: N results, in pixels of the full-resolution image.
        boxes_xyxy: (N, 4) boxes of the same results, in pixels of `input_image.image`.
        proposals: The source of the boxes' masks.
    """

    input_image: InputImage
    detections: list[Detection]
    boxes_xyxy: np.ndarray
    proposals: Proposals

    def draw_detections(self) -> np.ndarray:
        """Return a copy of the RGB image with each detection's box, soft mask and caption."""
        captions = [f"{detection.label} {detection.score:.2f}" for detection in self.detections]
        masks = self.proposals.compute_masks(self.boxes_xyxy, self.proposals.segmentation_size)
        return draw_boxes(self.input_image.image, self.boxes_xyxy, captions, list(masks))


def detect_in_images(
    images: Iterable[InputImage], detector: Detector, min_score: float, thread_count: int | None
) -> Generator[ImageDetections]:
    """Yield each image's detections with a score >= `min_score`, in input order.

    Images are processed in parallel on `thread_count` threads; None uses all CPUs.
    """
    thread_count = thread_count or get_cpu_count()
    detect = partial(_detect_in_image, detector=detector, min_score=min_score)
    with create_worker_pool(thread_count) as pool:
        yield from map_bounded(detect, images, pool, 2 * thread_count)


class DetectionJob:
    """One run of `movseg detect`. The constructor validates the input and the outputs without a model.

    Args:
        input_path: An image, a directory of images or a video.
        output_path: The JSON file to write.
        drawing_directory: Where to write annotated JPEGs; None writes none.
        min_score: Lowest score that is reported.
        frame_stride: Interval between the images that are processed; 1 processes all.
        overwrite: Replace the drawings of a different run.

    Raises:
        InputError: If the input is unreadable.
        OutputError: If an output is not writable or would replace a file that movseg did not write.
    """

    def __init__(
        self,
        input_path: Path,
        output_path: Path,
        drawing_directory: Path | None,
        *,
        min_score: float,
        frame_stride: int,
        overwrite: bool,
    ) -> None:
        self.source = ImageSource(input_path, frame_stride)
        self._output_path = output_path
        self._min_score = min_score
        self._drawing_spec = None
        if drawing_directory:
            run_config = {
                "command": "detect",
                "input_fingerprint": compute_input_fingerprint(input_path, list_image_files),
                "min_score": min_score,
                "every": frame_stride,
            }
            self._drawing_spec = OutputDirectorySpec(
                drawing_directory, run_config, [input_path], overwrite=overwrite, output_globs=["*.jpg"]
            )
            self._drawing_spec.validate_directory()
        DETECTIONS_FILE.validate_path(output_path)

    def run(
        self, detector: Detector, thread_count: int | None, on_progress: ProgressCallback
    ) -> list[Detection]:
        """Write the outputs and return all detections. `on_progress` is called once per image."""
        detections: list[Detection] = []
        results = detect_in_images(self.source.iter_images(), detector, self._min_score, thread_count)
        with self._acquire_drawing_directory(detector.weights_sha256) as directory, closing(results):
            for result in results:
                detections += result.detections
                if directory:
                    jpeg = encode_jpeg(result.draw_detections())
                    directory.write_bytes(f"{result.input_image.stem}.jpg", jpeg)
                on_progress()
            if directory:
                directory.mark_complete({"losses": self.source.losses})
        DETECTIONS_FILE.write_text(self._output_path, _format_detections_json(detections))
        return detections

    def _acquire_drawing_directory(
        self, weights_sha256: str
    ) -> AbstractContextManager[OutputDirectory | None]:
        if self._drawing_spec is None:
            return nullcontext()
        run_config = {**self._drawing_spec.run_config, "weights_sha256": weights_sha256}
        return replace(self._drawing_spec, run_config=run_config).acquire_directory()


def _detect_in_image(input_image: InputImage, detector: Detector, min_score: float) -> ImageDetections:
    output = detector.detect_objects(input_image.image)
    detection_count = np.count_nonzero(output.probabilities >= min_score)
    kept_indices = np.argsort(-output.probabilities, kind="stable")[:detection_count]
    kept_boxes = output.scored_boxes[kept_indices]
    scores = output.probabilities[kept_indices].tolist()
    box_scale = np.tile(np.divide(input_image.size, output.proposals.image_size), 2)
    full_resolution_boxes_xyxy = np.rint(kept_boxes.boxes_xyxy * box_scale).astype(int).tolist()

    detections = []
    for box_xyxy, class_id, score in zip(
        full_resolution_boxes_xyxy, kept_boxes.class_ids, scores, strict=True
    ):
        left, top, right, bottom = box_xyxy
        detection = Detection(
            image=input_image.file_name,
            frame=input_image.frame_index,
            label=detector.model.class_names[class_id],
            bbox=(left, top, max(1, right - left), max(1, bottom - top)),
            score=round(score, SCORE_DECIMALS),
        )
        detections.append(detection)
    return ImageDetections(input_image, detections, kept_boxes.boxes_xyxy, output.proposals)


def _format_detections_json(detections: Sequence[Detection]) -> str:
    """Return a JSON list with one detection per line. "frame" is present only for a video."""
    lines = []
    for detection in detections:
        row: dict[str, object] = {"image": detection.image}
        if detection.frame is not None:
            row["frame"] = detection.frame
        row |= {"label": detection.label, "bbox": detection.bbox, "score": detection.score}
        lines.append(f"\n  {json.dumps(row)}")
    return f"[{','.join(lines)}\n]\n"
