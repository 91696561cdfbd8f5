"""Assigns masked images to the pools of an `ImageCatalog`.

Many file names of DUTS contain an ImageNet synset. A ridge classifier on the backbone's features of the
masked object learns from those images and labels the rest, so the categories are model-labelled.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

import cv2
import numpy as np

from movseg.concurrency import iter_batches, map_bounded
from movseg.datasets.duts import DutsSample
from movseg.networks.config import BACKBONE_CHANNELS
from movseg.networks.feature_extractor import FeatureExtractor
from movseg.progress import ProgressCallback
from movseg.training.synthetic.catalog import MaskedImage, PoolName

CLASS_NAMES: tuple[PoolName, ...] = ("person", "animal", "car", "vehicle", "other")
DESCRIPTOR_GRID_SIZE = (10, 10)
BATCH_SIZE = 32
MIN_CLASS_SCORE = 0.5
"""An image with a lower score is ambiguous, and belongs to no pool."""
MIN_PEDESTRIAN_ASPECT_RATIO = 1.8
CONTEXT_RATIO = 0.15
"""An object is classified in its box, extended on each side by this fraction of the longer side."""

ANIMAL_SYNSETS = range(1_440_000, 2_520_000)
FOOD_SYNSETS = range(7_000_000, 8_000_000)
# fmt: off
LISTED_SYNSETS: dict[PoolName, tuple[int, ...]] = {
    # People, and clothing or sports equipment that is photographed on them.
    "person": (
        7846, 2802426, 2807133, 3124170, 3127747, 3379051, 3710721, 3770439, 4039381, 4118538, 4259630,
        4371430, 4509417, 4540053, 9835506, 10148035,
    ),
    "car": (
        2701002, 2814533, 2924116, 2958343, 3100240, 3594945, 3670208, 3769881, 3770679, 3777568, 4037443,
        4065464, 4146614, 4252225, 4285008, 4487081,
    ),
    "vehicle": (
        2951358, 3095699, 3447447, 3538406, 3662601, 3673027, 3785016, 3790512, 3791053, 3792782, 4252077,
        4273569, 4468005, 4530566, 4606251,
    ),
    # Furniture, appliances, tableware and street furniture.
    "other": (
        3001627, 3125729, 3188531, 3337140, 3584254, 3642806, 3690938, 3761084, 3775546, 3782006, 3797390,
        3891251, 3950228, 3991062, 4004767, 4070727, 4074963, 4099969, 4256520, 4263257, 4330267, 4344873,
        4380533, 4442312, 4554684, 6874185,
    ),
}
# fmt: on


def label_images(
    samples: Sequence[MaskedImage], extractor: FeatureExtractor, pool: Executor, on_progress: ProgressCallback
) -> dict[str, np.ndarray]:
    """Return the int64 indices into `samples` of each pool, by pool name."""
    descriptors, is_upright = [], []
    batches = iter_batches(samples, BATCH_SIZE)
    for batch in map_bounded(partial(_describe_images, extractor), batches, pool, BATCH_SIZE):
        for descriptor, has_upright_object in batch:
            descriptors.append(descriptor)
            is_upright.append(has_upright_object)
            on_progress()
    named_classes = np.array([_get_synset_class(sample) for sample in samples])
    is_named = named_classes >= 0
    inputs, targets = np.stack(descriptors)[is_named], np.eye(len(CLASS_NAMES))[named_classes[is_named]]
    weights = np.linalg.solve(inputs.T @ inputs + np.eye(BACKBONE_CHANNELS), inputs.T @ targets)
    scores = np.stack(descriptors) @ weights
    # The classifier also overrules a synset, such as that of a ball in a person's hands.
    is_member = (scores >= MIN_CLASS_SCORE) & (scores == scores.max(1, keepdims=True))
    pools = {str(name): np.flatnonzero(is_member[:, index]) for index, name in enumerate(CLASS_NAMES)}
    return pools | {"pedestrian": np.intersect1d(pools["person"], np.flatnonzero(is_upright))}


def _describe_images(
    extractor: FeatureExtractor, samples: Sequence[MaskedImage]
) -> list[tuple[np.ndarray, bool]]:
    """Return each object's unit-length mean feature, and whether it is tall and has a free outline."""
    images = [_crop_to_object(sample.read_rgba()) for sample in samples]
    feature_maps = extractor.extract_features([cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB) for rgba in images])
    descriptions = []
    for rgba, features in zip(images, feature_maps, strict=True):
        mask = (rgba[..., 3] > 127).view(np.uint8)
        weights = cv2.resize(mask.astype(np.float32), DESCRIPTOR_GRID_SIZE, interpolation=cv2.INTER_AREA)
        descriptor = (features[-BACKBONE_CHANNELS:] * (weights + 1e-5)).sum((1, 2))
        _, _, width, height = cv2.boundingRect(mask)
        is_truncated = max(mask[0].mean(), mask[:, 0].mean(), mask[:, -1].mean(), mask[-1].mean() / 4) > 0.03
        is_upright = height >= MIN_PEDESTRIAN_ASPECT_RATIO * width and not is_truncated
        descriptions.append((descriptor / np.linalg.norm(descriptor), bool(is_upright)))
    return descriptions


def _crop_to_object(rgba: np.ndarray) -> np.ndarray:
    x, y, width, height = cv2.boundingRect((rgba[..., 3] > 127).view(np.uint8))
    margin = 1 + int(CONTEXT_RATIO * max(width, height))
    return rgba[max(0, y - margin) : y + height + margin, max(0, x - margin) : x + width + margin]


def _get_synset_class(sample: MaskedImage) -> int:
    """Return the index into CLASS_NAMES that a DUTS name such as `n02084071_123` implies, or -1."""
    stem = sample.image_path.stem if isinstance(sample, DutsSample) else ""
    if not (stem.startswith("n") and stem[1:9].isdecimal()):
        return -1
    synset = int(stem[1:9])
    groups = [*LISTED_SYNSETS.items(), ("animal", ANIMAL_SYNSETS), ("other", FOOD_SYNSETS)]
    return next((CLASS_NAMES.index(name) for name, synsets in groups if synset in synsets), -1)
