"""PatchMatch (Barnes et al., 2009) on illumination-invariant census descriptors."""

import cv2
import numpy as np

CENSUS_OFFSETS = [(-2, 0), (2, 0), (0, -2), (0, 2), (-1, -1), (1, 1), (-1, 1), (1, -1)]
"""(y, x) of the 8 neighbors that make a pixel's census byte."""
LUMA_OFFSETS = [(y, x) for y in (-3, -1, 1, 3) for x in (-3, -1, 1, 3)]
CHROMA_OFFSETS = [(y, x) for y in (-2, 2) for x in (-2, 2)]
"""(y, x) of the pixels whose census bytes make a descriptor."""
MAX_OFFSET = 3
BLUR_SIGMA = 0.6
CENSUS_MARGIN = 0.3
"""Gray levels by which a neighbor must be brighter, so that noise does not dominate flat regions."""

AXIAL_OFFSETS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)], np.int32)
NEIGHBOR_OFFSETS = np.concatenate([AXIAL_OFFSETS, [(1, 1), (-1, -1), (1, -1), (-1, 1)]], dtype=np.int32)
OUT_OF_BOUNDS_COST = 255
COMPARISONS_PER_BATCH = 1 << 15
"""Keeps the exhaustive search within the CPU cache."""


def compute_census_descriptors(image: np.ndarray) -> np.ndarray:
    """Return (3, H * W) uint64, 192 bits per pixel, for an (H, W, 3) float32 YCrCb image in [0, 255]."""
    blurred = cv2.GaussianBlur(image, (3, 3), BLUR_SIGMA)
    luma, *chroma = (_apply_census_transform(channel) for channel in cv2.split(blurred))
    byte_planes = _shift_plane(luma, LUMA_OFFSETS)
    for channel in chroma:
        byte_planes += _shift_plane(channel, CHROMA_OFFSETS)
    words = np.empty((len(byte_planes) // 8, *luma.shape, 8), np.uint8)
    for index, word in enumerate(words):
        cv2.merge(byte_planes[8 * index : 8 * index + 8], word)
    return words.view(np.uint64).reshape(len(words), -1)


def compute_hamming_distance(descriptors1: np.ndarray, descriptors2: np.ndarray) -> np.ndarray:
    """Count differing bits, as uint8. The first axis holds the uint64 words, and the others broadcast."""
    word_pairs = zip(descriptors1, descriptors2, strict=True)
    return sum(np.bitwise_count(word1 ^ word2) for word1, word2 in word_pairs)  # type: ignore[return-value]


def _apply_census_transform(plane: np.ndarray) -> np.ndarray:
    code = np.zeros(plane.shape, np.uint8)
    threshold = plane + CENSUS_MARGIN
    for neighbor in _shift_plane(plane, CENSUS_OFFSETS):
        code += code + (neighbor > threshold)  # Shift left and append one bit.
    return code


def _shift_plane(plane: np.ndarray, offsets: list[tuple[int, int]]) -> list[np.ndarray]:
    height, width = plane.shape
    padded = cv2.copyMakeBorder(plane, MAX_OFFSET, MAX_OFFSET, MAX_OFFSET, MAX_OFFSET, cv2.BORDER_REPLICATE)
    return [padded[MAX_OFFSET + y :, MAX_OFFSET + x :][:height, :width] for y, x in offsets]


class PatchMatch:
    """Searches the target image for each point of a regular grid in the source image.

    Args:
        source_descriptors: Census descriptors of the source image.
        target_descriptors: Census descriptors of the target image.
        shape: (H, W) of both images, a multiple of `stride`.
        stride: Grid spacing in pixels.

    Attributes:
        points: (2, rows, columns) int32 x and y of the grid points.
        displacements: (2, rows, columns) int32 best displacement of each point so far.
        costs: (rows, columns) uint8 Hamming distance at `displacements`.
    """

    def __init__(
        self,
        source_descriptors: np.ndarray,
        target_descriptors: np.ndarray,
        shape: tuple[int, int],
        stride: int,
    ) -> None:
        self.height, self.width = shape
        self.stride = stride
        rows, columns = (np.arange(stride // 2, length, stride, dtype=np.int32) for length in shape)
        self.points = np.stack(np.meshgrid(columns, rows))
        self._source = source_descriptors.take(self.points[1] * self.width + self.points[0], axis=1)
        self._target = target_descriptors
        self.displacements = np.zeros_like(self.points)
        self.costs = self.compute_costs(self.displacements)

    def compute_costs(self, displacements: np.ndarray) -> np.ndarray:
        """Return the (rows, columns) Hamming distances of (2, rows, columns) int32 `displacements`."""
        x, y = self.points + displacements
        target = self._target.take(y * self.width + x, axis=1, mode="clip")
        costs = compute_hamming_distance(self._source, target)
        # Negative coordinates wrap to large unsigned values, so one comparison checks both bounds.
        costs[(x.view(np.uint32) >= self.width) | (y.view(np.uint32) >= self.height)] = OUT_OF_BOUNDS_COST
        return costs

    def evaluate_candidates(self, candidates: np.ndarray) -> None:
        """Adopt each of the (2, rows, columns) candidate displacements that lowers the cost."""
        costs = self.compute_costs(candidates)
        self.displacements += (candidates - self.displacements) * (costs < self.costs)
        np.minimum(costs, self.costs, out=self.costs)

    def initialize_from_coarser_level(self, coarser: "PatchMatch") -> None:
        """Evaluate the upsampled displacements of the half-resolution pyramid level."""
        rows, columns = (
            np.arange(length) * self.stride // (2 * coarser.stride) for length in self.costs.shape
        )
        upsampled = coarser.displacements.take(rows, 1, mode="clip").take(columns, 2, mode="clip")
        self.evaluate_candidates(2 * upsampled)

    def propagate_matches(self) -> None:
        """Evaluate the displacements of adjacent grid points, then a one-pixel local search."""
        for offset in AXIAL_OFFSETS:
            self.evaluate_candidates(np.roll(self.displacements, offset, (1, 2)))
        for offset in NEIGHBOR_OFFSETS:
            self.evaluate_candidates(self.displacements + offset[:, None, None])

    def search_exhaustively(self, source_mask: np.ndarray, target_mask: np.ndarray) -> None:
        """Compare the points in `source_mask` with every pixel of the grid cells in `target_mask`.

        Both masks are (rows, columns) bool.
        """
        y, x = np.nonzero(target_mask.repeat(self.stride, 0).repeat(self.stride, 1))
        if not (len(x) and source_mask.any()):
            return
        sources = self._source[:, source_mask, None]
        targets = self._target.take(y * self.width + x, axis=1)
        batch_size = max(1, COMPARISONS_PER_BATCH // len(x))
        batches = (sources[:, start : start + batch_size] for start in range(0, sources.shape[1], batch_size))
        nearest = np.concatenate([compute_hamming_distance(batch, targets).argmin(1) for batch in batches])
        candidates = self.displacements.copy()
        candidates[:, source_mask] = np.stack([x[nearest], y[nearest]]) - self.points[:, source_mask]
        self.evaluate_candidates(candidates)

    def check_consistency(self, reverse: "PatchMatch") -> np.ndarray:
        """Return the (rows, columns) mask of points with a forward-backward error of at most one pixel."""
        columns, rows = (self.points + self.displacements) // self.stride
        cell_indices = rows * self.costs.shape[1] + columns
        reverse_displacements = reverse.displacements.reshape(2, -1).take(cell_indices, axis=1)
        return np.abs(self.displacements + reverse_displacements).max(0) <= 1

    def compute_subpixel_offsets(self) -> np.ndarray:
        """Return (2, rows, columns) offsets in [-0.5, 0.5] by equiangular line fitting; 0 if exact."""
        adjacent_costs = np.array(self._compute_offset_costs(AXIAL_OFFSETS), np.float32)
        next_costs, previous_costs = adjacent_costs[::2], adjacent_costs[1::2]
        slope = np.maximum(np.maximum(previous_costs, next_costs) - self.costs, 1)
        return np.clip((previous_costs - next_costs) / (2 * slope), -0.5, 0.5) * (self.costs > 0)

    def compute_distinctiveness(self) -> np.ndarray:
        """Return the smallest cost increase, in bits, two pixels from each match. It is 0 along an edge."""
        min_costs = np.min(self._compute_offset_costs(2 * NEIGHBOR_OFFSETS), 0)
        return min_costs.astype(np.int32) - self.costs

    def _compute_offset_costs(self, offsets: np.ndarray) -> list[np.ndarray]:
        return [self.compute_costs(self.displacements + offset[:, None, None]) for offset in offsets]
