"""Adapts DAVIS, VOC and a user's annotated clips to what sample generation reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from movseg.datasets.custom import CustomSequence
from movseg.datasets.davis import DavisSequence
from movseg.datasets.voc import VocSample
from movseg.image.io import read_raw_image
from movseg.image.transforms import resize_image
from movseg.segmentation.motion import FLOW_ACCUMULATION_FRAMES
from movseg.segmentation.order_statistics import select_evenly
from movseg.training.keyframe.generation import BACKGROUND_RADIUS_FRAMES, AnnotatedVideo

STATIC_VOC_CLASSES = ("bottle", "chair", "diningtable", "pottedplant", "sofa", "tvmonitor")
MAX_MOBILE_AREA_FRACTION = 0.12
"""A VOC image is a background if the boxes of its other classes cover less than this fraction of it."""
VOC_IMAGE_AREA = 500 * 375
VOC_BOUNDARY_LABEL = 255
MIN_VOC_OBJECT_SIZE = 70
"""The longer side of a box, in pixels."""
MAX_ANNOTATED_FRAME_COUNT = 120
"""Fine-tuning uses this many of a user's masks at most, which bounds its time and memory."""
MAX_STORED_SIDE = 960
STORED_JPEG_QUALITY = 95


@dataclass(frozen=True)
class AnnotatedFrame:
    """Implements `MaskedImage` for one frame of a video."""

    video: AnnotatedVideo
    index: int

    def read_rgba(self) -> np.ndarray:
        image, mask = self.video.image_loaders[self.index](), self.video.mask_loaders[self.index]()
        return np.dstack([image, resize_image(mask * np.uint8(255), image.shape[1::-1])])


@dataclass(frozen=True)
class VocObject:
    """Implements `MaskedImage` for one segmented object of a VOC image."""

    sample: VocSample
    object_index: int

    def read_rgba(self) -> np.ndarray:
        labels = self.sample.read_segmentation()
        interior = (labels == self.object_index + 1).view(np.uint8)
        # The true outline runs inside the unlabeled band around the object.
        boundary = cv2.dilate(interior, np.ones((3, 3), np.uint8)) & (labels == VOC_BOUNDARY_LABEL)
        return np.dstack([_read_rgb_image(self.sample.image_path), 255 * (interior | boundary)])


def adapt_davis_sequence(sequence: DavisSequence) -> AnnotatedVideo:
    return AnnotatedVideo(
        {index: partial(_read_rgb_image, path) for index, path in enumerate(sequence.frame_paths)},
        {index: partial(sequence.read_ground_truth, index) for index in sequence.annotated_indices},
    )


def list_voc_objects(samples: Sequence[VocSample]) -> list[VocObject]:
    """Return the objects that have a segmentation, except small and difficult ones."""
    return [
        VocObject(sample, index)
        for sample in samples
        if sample.segmentation_path.is_file()
        for index, box in enumerate(sample.ground_truth.boxes_xyxy)
        if max(box[2:] - box[:2]) >= MIN_VOC_OBJECT_SIZE and not sample.ground_truth.is_difficult[index]
    ]


def list_voc_backgrounds(samples: Sequence[VocSample]) -> list[Callable[[], np.ndarray]]:
    """Return loaders of the images that show no prominent object that can move."""
    loaders: list[Callable[[], np.ndarray]] = []
    for sample in samples:
        is_mobile = ~np.isin(sample.ground_truth.class_names, STATIC_VOC_CLASSES)
        boxes = sample.ground_truth.boxes_xyxy[is_mobile]
        if (boxes[:, 2:] - boxes[:, :2]).prod(1).sum() < MAX_MOBILE_AREA_FRACTION * VOC_IMAGE_AREA:
            loaders.append(partial(_read_rgb_image, sample.image_path))
    return loaders


def load_custom_videos(sequences: Sequence[CustomSequence]) -> list[AnnotatedVideo]:
    """Decode evenly spread annotated frames and their context once, and keep them compressed in memory."""
    annotations = [(position, index) for position, each in enumerate(sequences) for index in each.mask_paths]
    selected = select_evenly(annotations, MAX_ANNOTATED_FRAME_COUNT)
    videos = []
    for position, sequence in enumerate(sequences):
        if mask_indices := [index for selected_position, index in selected if selected_position == position]:
            videos.append(_load_custom_video(sequence, mask_indices))
    return videos


def _load_custom_video(sequence: CustomSequence, mask_indices: list[int]) -> AnnotatedVideo:
    flow_offsets = range(-FLOW_ACCUMULATION_FRAMES, FLOW_ACCUMULATION_FRAMES + 1)
    background_offsets = range(
        -BACKGROUND_RADIUS_FRAMES, BACKGROUND_RADIUS_FRAMES + 1, BACKGROUND_RADIUS_FRAMES // 2
    )
    frame_indices = {
        index + offset for index in mask_indices for offset in (*flow_offsets, *background_offsets)
    }
    image_loaders = {}
    for index, image in sequence.iter_frames(frame_indices):
        scale = min(1, MAX_STORED_SIDE / max(image.shape))
        resized = resize_image(image, (round(image.shape[1] * scale), round(image.shape[0] * scale)))
        _, encoded = cv2.imencode(".jpg", resized, (cv2.IMWRITE_JPEG_QUALITY, STORED_JPEG_QUALITY))
        image_loaders[index] = partial(_decode_image, encoded)
    for index in mask_indices:  # An invalid mask fails here, before any training.
        sequence.read_ground_truth(index)
    return AnnotatedVideo(
        image_loaders, {index: partial(sequence.read_ground_truth, index) for index in mask_indices}
    )


def _decode_image(encoded: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def _read_rgb_image(path: Path) -> np.ndarray:
    return read_raw_image(path, cv2.IMREAD_COLOR_RGB)
