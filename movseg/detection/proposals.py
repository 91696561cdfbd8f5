"""Object proposals by selective search (Uijlings et al., 2013), and the soft foreground mask of a window."""

from dataclasses import dataclass

import cv2
import numpy as np

from movseg.detection.descriptors import compute_polar_gradients
from movseg.image.boxes import compute_box_areas
from movseg.image.transforms import resize_image
from movseg.networks.feature_extractor import compute_patch_grid

SEGMENTATION_PIXEL_COUNT = 30_000
"""Approximate area to which an image is resized for segmentation."""
SEGMENTATION_SCALES = (80, 200)
"""The parameter k of Felzenszwalb and Huttenlocher's graph segmentation."""
SEGMENTATION_BLUR_SIGMA = 0.6
MIN_SUPERPIXEL_AREA = 15
MIN_WINDOW_SIDE = 6
"""In pixels of the resized image."""
MAX_WINDOW_COUNT = 5_000
"""Noise or small print yields ten times the usual number of windows. The largest are kept."""

COLOR_BIN_COUNT = 25
ORIENTATION_BIN_COUNT = 8
MAGNITUDE_BIN_EDGES = (4, 12, 36)
_BINS_PER_CHANNEL = COLOR_BIN_COUNT + ORIENTATION_BIN_COUNT * (len(MAGNITUDE_BIN_EDGES) + 1)
_CHANNEL_COUNT = 3


@dataclass(frozen=True)
class Proposals:
    """The candidate windows of one image, and the superpixels from which they were built.

    Attributes:
        image_size: (width, height) in pixels.
        windows_xyxy: (N, 4) float32 in image pixels.
        superpixel_labels: (8, h, w) uint16. Labels are unique across the eight segmentations.
        superpixel_boxes_xyxy: (S, 4) float32 in image pixels, indexed by label.
    """

    image_size: tuple[int, int]
    windows_xyxy: np.ndarray
    superpixel_labels: np.ndarray
    superpixel_boxes_xyxy: np.ndarray

    @property
    def segmentation_size(self) -> tuple[int, int]:
        """(w, h) of the label maps."""
        return self.superpixel_labels.shape[2], self.superpixel_labels.shape[1]

    def compute_masks(self, windows_xyxy: np.ndarray, grid_size: tuple[int, int]) -> np.ndarray:
        """Compute the soft foreground mask of each window.

        Args:
            windows_xyxy: (N, 4) in image pixels.
            grid_size: (w, h) resolution of the masks, which cover the entire image.

        Returns:
            (N, h, w) float32: the fraction of segmentations in which the superpixel at a position lies
            entirely inside the window.
        """
        tolerance = 0.5 * self.image_size[0] / self.segmentation_size[0]
        is_inside = np.ones((len(self.superpixel_boxes_xyxy), len(windows_xyxy)), bool)
        for edge_index, sign in enumerate((1, 1, -1, -1)):
            superpixel_edges = self.superpixel_boxes_xyxy[:, edge_index, None]
            is_inside &= sign * superpixel_edges >= sign * windows_xyxy[:, edge_index] - tolerance
        counts = np.zeros((grid_size[1], grid_size[0], len(windows_xyxy)), np.uint8)
        for labels in self.superpixel_labels:
            grid_labels = cv2.resize(labels, grid_size, interpolation=cv2.INTER_NEAREST_EXACT)
            counts += is_inside[grid_labels.astype(int)]
        return np.ascontiguousarray(counts.transpose(2, 0, 1)) / np.float32(len(self.superpixel_labels))


def generate_proposals(image: np.ndarray) -> Proposals:
    """Segment an (H, W, 3) uint8 RGB image in four color spaces at two scales, and merge hierarchically."""
    image_size = image.shape[1], image.shape[0]
    segmentation_size = compute_patch_grid(image_size, SEGMENTATION_PIXEL_COUNT)
    labels, histograms = _compute_superpixels(resize_image(image, segmentation_size))
    superpixel_boxes_xyxy = _compute_superpixel_boxes(labels, len(histograms))
    merged_boxes_xyxy = merge_superpixels(
        superpixel_boxes_xyxy,
        histograms,
        areas=np.bincount(labels.ravel()),
        adjacent_pairs=_find_adjacent_pairs(labels),
        image_area=labels[0].size,
    )
    windows_xyxy = _filter_windows(np.concatenate([superpixel_boxes_xyxy, merged_boxes_xyxy]))
    box_scale = np.tile(np.divide(image_size, segmentation_size), 2)
    return Proposals(
        image_size,
        windows_xyxy=(box_scale * windows_xyxy).astype(np.float32),
        superpixel_labels=labels.astype(np.uint16),
        superpixel_boxes_xyxy=(box_scale * superpixel_boxes_xyxy).astype(np.float32),
    )


def merge_superpixels(
    boxes_xyxy: np.ndarray,
    histograms: np.ndarray,
    *,
    areas: np.ndarray,
    adjacent_pairs: np.ndarray,
    image_area: int,
) -> np.ndarray:
    """Merge adjacent segments by color, texture, size and fill similarity until none are adjacent.

    Each iteration merges all pairs that are each other's best match, in all segmentations at once. Tens of
    vectorized iterations thus replace about a thousand greedy merges.

    Args:
        boxes_xyxy: (S, 4) bounding box of each superpixel.
        histograms: (S, B) pixel counts.
        areas: (S,) in pixels.
        adjacent_pairs: (2, E) superpixel indices; duplicates are allowed.
        image_area: Pixel count of one segmentation.

    Returns:
        (M, 4) float32 xyxy bounding boxes of the merged segments, in merge order.
    """
    segment_count = len(areas)
    boxes_xyxy, areas = boxes_xyxy.astype(np.float32), areas.astype(np.float32)
    histograms = (histograms / areas[:, None]).astype(np.float32)
    merged_boxes_xyxy = [boxes_xyxy[:0]]
    first, second = _deduplicate_pairs(adjacent_pairs, segment_count)
    while len(first):
        union_top_left = np.minimum(boxes_xyxy[first, :2], boxes_xyxy[second, :2])
        union_bottom_right = np.maximum(boxes_xyxy[first, 2:], boxes_xyxy[second, 2:])
        union_boxes_xyxy = np.hstack([union_top_left, union_bottom_right])
        histogram_intersections = np.minimum(histograms[first], histograms[second]).sum(1)
        # The size and fill similarities sum to a constant minus the union box's relative area.
        similarities = histogram_intersections - compute_box_areas(union_boxes_xyxy) / image_area
        is_merged = _find_mutual_best_pairs(first, second, similarities, segment_count)

        kept, absorbed = first[is_merged], second[is_merged]
        areas[kept] += areas[absorbed]
        absorbed_fractions = areas[absorbed] / areas[kept]
        histograms[kept] += absorbed_fractions[:, None] * (histograms[absorbed] - histograms[kept])
        boxes_xyxy[kept] = union_boxes_xyxy[is_merged]
        merged_boxes_xyxy.append(union_boxes_xyxy[is_merged])

        new_indices = np.arange(segment_count)
        new_indices[absorbed] = kept
        first, second = _deduplicate_pairs(new_indices[np.stack([first, second])], segment_count)
    return np.concatenate(merged_boxes_xyxy)


def _find_mutual_best_pairs(
    first: np.ndarray, second: np.ndarray, similarities: np.ndarray, segment_count: int
) -> np.ndarray:
    """Return (E,) bool: whether a pair is the most similar one of both its segments. Ranks break ties."""
    ranks = np.argsort(np.argsort(-similarities, kind="stable"))
    best_ranks = np.full(segment_count, len(ranks))
    np.minimum.at(best_ranks, first, ranks)
    np.minimum.at(best_ranks, second, ranks)
    return (best_ranks[first] == ranks) & (best_ranks[second] == ranks)


def _deduplicate_pairs(pairs: np.ndarray, segment_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and higher index of each distinct unordered pair, without self-pairs."""
    lower, higher = pairs.min(0).astype(np.int64), pairs.max(0)
    pair_keys = lower * segment_count + higher
    return np.divmod(np.unique(pair_keys[lower != higher]), segment_count)


def _filter_windows(windows_xyxy: np.ndarray) -> np.ndarray:
    """Remove duplicate and thin windows, and keep the `MAX_WINDOW_COUNT` largest."""
    windows_xyxy = np.unique(windows_xyxy, axis=0)
    short_sides = (windows_xyxy[:, 2:] - windows_xyxy[:, :2]).min(1)
    windows_xyxy = windows_xyxy[short_sides >= MIN_WINDOW_SIDE]
    largest_indices = np.argsort(-compute_box_areas(windows_xyxy), kind="stable")[:MAX_WINDOW_COUNT]
    return windows_xyxy[np.sort(largest_indices)]


def _compute_superpixels(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (8, h, w) labels that are unique across segmentations, and an (S, B) histogram per label."""
    label_maps, histograms = [], []
    superpixel_count = 0
    for converted_image in _convert_color_spaces(image):
        bin_indices = _compute_bin_indices(converted_image)
        for scale in SEGMENTATION_SCALES:
            graph_segmentation = cv2.ximgproc.segmentation.createGraphSegmentation(
                SEGMENTATION_BLUR_SIGMA, scale, MIN_SUPERPIXEL_AREA
            )
            labels = graph_segmentation.processImage(converted_image)
            histograms.append(_compute_histograms(labels, bin_indices))
            label_maps.append(labels + superpixel_count)
            superpixel_count += len(histograms[-1])
    return np.stack(label_maps), np.concatenate(histograms)


def _convert_color_spaces(image: np.ndarray) -> list[np.ndarray]:
    """Return the image in HSV, Lab, rgI (red and green chromaticity, intensity) and RGB."""
    chromaticity = 255 * image[..., :2].astype(np.float32) / (image.sum(2, np.float32, keepdims=True) + 1)
    rgi = np.dstack([chromaticity.astype(np.uint8), cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)])
    return [cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL), cv2.cvtColor(image, cv2.COLOR_RGB2Lab), rgi, image]


def _compute_bin_indices(image: np.ndarray) -> np.ndarray:
    """Return (h, w, 6): each pixel's color bin in the three channels, then its three texture bins."""
    magnitudes, angles = compute_polar_gradients(image)
    orientations = angles * (ORIENTATION_BIN_COUNT / (2 * np.pi))
    orientation_bins = (orientations + 0.5).astype(np.int32) % ORIENTATION_BIN_COUNT
    magnitude_bins = sum(magnitudes > edge for edge in MAGNITUDE_BIN_EDGES)
    texture_bins = COLOR_BIN_COUNT + orientation_bins + ORIENTATION_BIN_COUNT * magnitude_bins
    color_bins = image.astype(np.int32) * COLOR_BIN_COUNT // 256
    channel_offsets = _BINS_PER_CHANNEL * np.tile(np.arange(_CHANNEL_COUNT), 2)
    return np.dstack([color_bins, texture_bins]) + channel_offsets


def _compute_histograms(labels: np.ndarray, bin_indices: np.ndarray) -> np.ndarray:
    """Return (S, B) counts in which a pixel has a total weight of 1 for color and 1 for texture."""
    bin_count = _CHANNEL_COUNT * _BINS_PER_CHANNEL
    flat_indices = (labels[..., None] * bin_count + bin_indices).ravel()
    counts = np.bincount(flat_indices, minlength=(labels.max() + 1) * bin_count)
    return counts.reshape(-1, bin_count) / _CHANNEL_COUNT


def _compute_superpixel_boxes(labels: np.ndarray, superpixel_count: int) -> np.ndarray:
    """Return the (S, 4) xyxy bounding box of each label in (8, h, w) label maps."""
    rows, columns = np.arange(labels.shape[1])[:, None], np.arange(labels.shape[2])
    starts, ends = [], []
    for coordinates in (columns, rows):
        is_occupied = np.zeros((superpixel_count, coordinates.size), bool)
        is_occupied[labels, coordinates] = True
        starts.append(is_occupied.argmax(1))
        ends.append(coordinates.size - is_occupied[:, ::-1].argmax(1))
    return np.stack([*starts, *ends], 1)


def _find_adjacent_pairs(labels: np.ndarray) -> np.ndarray:
    """Return (2, E) labels of 4-connected pixels that belong to different superpixels."""
    pairs = []
    for first, second in ((labels[:, 1:], labels[:, :-1]), (labels[:, :, 1:], labels[:, :, :-1])):
        is_boundary = first != second
        pairs.append(np.stack([first[is_boundary], second[is_boundary]]))
    return np.hstack(pairs)
