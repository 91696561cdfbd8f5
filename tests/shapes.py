"""A dataset of red discs and blue crates in VOC's layout, and a detector config that learns it in seconds."""

import cv2
import numpy as np
from PIL import Image

from movseg.training.detector.config import DetectorTrainingConfig

IMAGE_SIZE = 96, 72
SEGMENTED_IMAGE_COUNT = 4
SMALL_CONFIG = DetectorTrainingConfig(
    descriptors=("sift", "colour"), pca_dimensions=8, gaussian_count=2, pyramid_size=2, epoch_count=30
)


def reduce_detector_resolution(monkeypatch):
    """Scale the detector's working resolution and sample sizes down to `IMAGE_SIZE`."""
    monkeypatch.setattr("movseg.detection.proposals.SEGMENTATION_PIXEL_COUNT", 3000)
    monkeypatch.setattr("movseg.detection.detector.GRID_CELL_COUNT", 108)
    monkeypatch.setattr("movseg.training.detector.descriptor_cache.GRID_CELL_COUNT", 108)
    monkeypatch.setattr("movseg.training.detector.trainer.VOCABULARY_DESCRIPTOR_COUNT", 2000)


def make_shape_image(seed):
    """Return an RGB image, and its one object's class name, xyxy box and mask."""
    rng = np.random.default_rng(seed)
    image = rng.integers(100, 120, (*IMAGE_SIZE[::-1], 3), np.uint8)
    mask = np.zeros(IMAGE_SIZE[::-1], np.uint8)
    radius, x, y = (int(rng.integers(*bounds)) for bounds in ((12, 18), (20, 76), (20, 52)))
    class_name = ("disc", "crate")[seed // 2 % 2]
    if class_name == "disc":
        cv2.circle(mask, (x, y), radius, 1, cv2.FILLED)
        image[mask > 0] = 220, 30, 30
    else:
        mask[y - radius : y + radius + 1, x - radius : x + radius + 1] = 1
        image[mask > 0] = 30, 30, 220
    return image, class_name, (x - radius, y - radius, x + radius + 1, y + radius + 1), mask


def format_annotation(*objects):
    """Return VOC XML for (class name, zero-based xyxy box, is_difficult) tuples."""
    elements = (
        f"<object><name>{name}</name><difficult>{int(is_difficult)}</difficult><bndbox>"
        f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
        "</bndbox></object>"
        for name, (left, top, right, bottom), is_difficult in objects
    )
    return f"<annotation>{''.join(elements)}</annotation>"


def write_shapes_dataset(root, trainval_count=18, test_count=4):
    """Write the dataset. Its first `SEGMENTED_IMAGE_COUNT` images have a ground-truth segmentation."""
    for subdirectory in ("Annotations", "JPEGImages", "SegmentationObject", "ImageSets/Main"):
        (root / subdirectory).mkdir(parents=True)
    stems = [f"{seed:06d}" for seed in range(trainval_count + test_count)]
    for seed, stem in enumerate(stems):
        image, class_name, box_xyxy, mask = make_shape_image(seed)
        Image.fromarray(image).save(root / f"JPEGImages/{stem}.jpg", quality=95)
        (root / f"Annotations/{stem}.xml").write_text(format_annotation((class_name, box_xyxy, False)))
        if seed < SEGMENTED_IMAGE_COUNT:
            Image.fromarray(mask).save(root / f"SegmentationObject/{stem}.png")
    (root / "ImageSets/Main/trainval.txt").write_text("\n".join(stems[:trainval_count]))
    (root / "ImageSets/Main/test.txt").write_text("\n".join(stems[trainval_count:]))
    return root
