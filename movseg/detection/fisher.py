"""Fisher vector encoding of local descriptors, and linear scoring of the encoded windows.

A Fisher vector is the gradient of a Gaussian mixture's log-likelihood, summed over local descriptors. The sum
is computed once per cell of a grid over the image, and each window then pools the grid cells that it covers.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from movseg.detection.feature_spec import DescriptorName, FeatureSpec

MIN_POSTERIOR = 1e-4
"""Smaller posteriors are set to 0, because arithmetic on subnormal floats is slow."""
MIN_RELATIVE_LOG_DENSITY = -30
MIN_CELL_COVERAGE = 1e-3
"""Smaller coverage of a grid cell is rounding error, which normalization would amplify."""
EPSILON = 1e-12
MAX_WINDOW_BATCH_SIZE = 64

MaskFunction = Callable[[np.ndarray, tuple[int, int]], np.ndarray]
"""Maps (N, 4) xyxy windows in image pixels and a (w, h) grid size to (N, h, w) weights in [0, 1]."""


@dataclass(frozen=True)
class Vocabulary:
    """A PCA from d to D dimensions, and a mixture of K diagonal Gaussians in the reduced space.

    Attributes:
        pca_mean: (d,).
        pca_components: (d, D).
        mixture_weights: (K,).
        means: (K, D).
        standard_deviations: (K, D).
    """

    pca_mean: np.ndarray
    pca_components: np.ndarray
    mixture_weights: np.ndarray
    means: np.ndarray
    standard_deviations: np.ndarray

    def compute_gradients(self, descriptors: np.ndarray, *, means_only: bool = False) -> np.ndarray:
        """Sum the normalized log-likelihood gradients of each grid cell's descriptors.

        The gradient is p(k|x) / √π · (x − μ) / σ for a mean, and p(k|x) / √π · ((x − μ)² / σ² − 1) for a
        standard deviation.

        Args:
            descriptors: (h, w, n, d), n descriptors per grid cell.
            means_only: Omit the gradients with respect to the standard deviations.

        Returns:
            (h, w, 2KD): for each Gaussian, D values for its mean, then D for its standard deviation.
            (h, w, KD) if `means_only`.
        """
        height, width, descriptors_per_cell, descriptor_length = descriptors.shape
        reduced = (descriptors.reshape(-1, descriptor_length) - self.pca_mean) @ self.pca_components
        weights = self.compute_posteriors(reduced) / np.sqrt(self.mixture_weights)
        weights = weights.reshape(height * width, descriptors_per_cell, -1)
        reduced = reduced.reshape(height * width, descriptors_per_cell, -1)

        zeroth_moment = weights.sum(1)[..., None]
        first_moment = np.einsum("cnk,cnd->ckd", weights, reduced, optimize=descriptors_per_cell > 1)
        centered_first_moment = first_moment - zeroth_moment * self.means
        gradients = [centered_first_moment / self.standard_deviations]
        if not means_only:
            second_moment = weights.transpose(0, 2, 1) @ (reduced * reduced)
            centered_second_moment = second_moment - self.means * (first_moment + centered_first_moment)
            gradients.append(centered_second_moment / self.standard_deviations**2 - zeroth_moment)
        return np.concatenate(gradients, 2).reshape(height, width, -1)

    def compute_posteriors(self, reduced: np.ndarray) -> np.ndarray:
        """Return the (N, K) posteriors p(k|x) of (N, D) PCA-reduced descriptors."""
        precisions = self.standard_deviations**-2
        log_normalizers = np.log(self.mixture_weights) - np.log(self.standard_deviations).sum(1)
        constant_term = log_normalizers - (self.means**2 * precisions).sum(1) / 2
        linear_term = reduced @ (self.means * precisions).T
        quadratic_term = (reduced * reduced) @ precisions.T / 2
        log_densities = constant_term + linear_term - quadratic_term
        log_densities -= log_densities.max(1, keepdims=True)
        posteriors = np.exp(log_densities.clip(MIN_RELATIVE_LOG_DENSITY))
        posteriors /= posteriors.sum(1, keepdims=True)
        return posteriors * (posteriors >= MIN_POSTERIOR)


@dataclass(frozen=True)
class LinearModel:
    """An affine function of a window's feature vector.

    Attributes:
        weights: (pooling cells × Fisher vector length, outputs) for each feature block.
        bias: (outputs,).
    """

    weights: Mapping[FeatureSpec, np.ndarray]
    bias: np.ndarray


@dataclass(frozen=True)
class FisherFeatureMap:
    """The Fisher gradients of one image, from which any window can be encoded.

    Attributes:
        image_size: (width, height) in pixels.
        gradients: (h, w, Fisher vector length) float32 for each descriptor.
        compute_masks: Source of the weights of the "mask" region.
    """

    image_size: tuple[int, int]
    gradients: Mapping[DescriptorName, np.ndarray]
    compute_masks: MaskFunction

    def encode_windows(
        self, specs: Sequence[FeatureSpec], windows_xyxy: np.ndarray
    ) -> dict[FeatureSpec, np.ndarray]:
        """Return (N, pooling cells, Fisher vector length) float32 for each spec, given (N, 4) windows."""
        features = {}
        for spec in specs:
            vector_length = self.gradients[spec.descriptor].shape[2]
            features[spec] = np.empty((len(windows_xyxy), len(spec.cells_xyxy), vector_length), np.float32)
            for window_indices, batch in self._iter_encoded_batches(spec, windows_xyxy):
                features[spec][window_indices] = batch
        return features

    def score_windows(self, models: Sequence[LinearModel], windows_xyxy: np.ndarray) -> list[np.ndarray]:
        """Return (N, outputs) for each model, given (N, 4) windows in image pixels.

        Features are computed once for all models, and only one batch of them is in memory at a time.
        """
        outputs = [np.tile(model.bias, (len(windows_xyxy), 1)) for model in models]
        for spec in dict.fromkeys(spec for model in models for spec in model.weights):
            for window_indices, batch in self._iter_encoded_batches(spec, windows_xyxy):
                for output, model in zip(outputs, models, strict=True):
                    if spec in model.weights:
                        output[window_indices] += batch.reshape(len(batch), -1) @ model.weights[spec]
        return outputs

    def _iter_encoded_batches(
        self, spec: FeatureSpec, windows_xyxy: np.ndarray
    ) -> Generator[tuple[np.ndarray, np.ndarray]]:
        """Yield window indices and their features. The full image has one row, which is broadcast."""
        gradients = self.gradients[spec.descriptor]
        grid_size = gradients.shape[1], gradients.shape[0]
        all_indices = np.arange(len(windows_xyxy))
        if spec.region == "full_image":
            full_grid_xyxy = np.array([[0, 0, *grid_size]], np.float32)
            yield (
                all_indices,
                _normalize_features(_pool_gradients(gradients, spec, full_grid_xyxy, None), spec),
            )
            return
        masks = self.compute_masks(windows_xyxy, grid_size) if spec.region == "mask" else None
        grid_windows_xyxy = windows_xyxy * _size_to_box_scale(grid_size) / _size_to_box_scale(self.image_size)
        for indices in _batch_nearby_windows(grid_windows_xyxy, all_indices):
            batch_masks = None if masks is None else masks[indices]
            pooled = _pool_gradients(gradients, spec, grid_windows_xyxy[indices], batch_masks)
            yield indices, _normalize_features(pooled, spec)


def apply_power_normalization(vectors: np.ndarray) -> np.ndarray:
    """Return the element-wise signed square root, which limits the weight of repeated texture."""
    roots = np.abs(vectors)
    roots += EPSILON
    np.sqrt(roots, out=roots)
    return np.divide(vectors, roots, out=roots)  # Faster than np.copysign.


def _normalize_features(pooled: np.ndarray, spec: FeatureSpec) -> np.ndarray:
    """Apply power and L2 normalization to (N, pooling cells, length). An empty cell stays zero."""
    features = apply_power_normalization(pooled)
    groups = features if spec.normalization == "cell" else features.reshape(len(features), 1, -1)
    cells_per_group = features.shape[1] / groups.shape[1]
    norms = np.sqrt(np.vecdot(groups, groups) + EPSILON)
    features *= cells_per_group**0.5 / norms[..., None]
    return features


def _pool_gradients(
    gradients: np.ndarray, spec: FeatureSpec, windows_xyxy: np.ndarray, masks: np.ndarray | None
) -> np.ndarray:
    """Sum the gradients in each pooling cell, with one matrix product per cell for all windows.

    `windows_xyxy` is in grid cells. The result is (N, pooling cells, length).
    """
    grid_height, grid_width, vector_length = gradients.shape
    origins = np.tile(windows_xyxy[:, :2], 2)
    extents = np.tile(windows_xyxy[:, 2:] - windows_xyxy[:, :2], 2)
    cells_xyxy = origins + np.array(spec.cells_xyxy, np.float32)[:, None] * extents
    column_coverage = _compute_cell_coverage(cells_xyxy[..., 0], cells_xyxy[..., 2], grid_width)
    row_coverage = _compute_cell_coverage(cells_xyxy[..., 1], cells_xyxy[..., 3], grid_height)
    union_top_left = np.floor(cells_xyxy[..., :2].min(1))
    union_bottom_right = np.ceil(cells_xyxy[..., 2:].max(1))
    unions_xyxy = np.hstack([union_top_left, union_bottom_right]).clip(0).astype(int)

    pooled = np.empty((len(windows_xyxy), len(cells_xyxy), vector_length), np.float32)
    for cell_index, (left, top, right, bottom) in enumerate(unions_xyxy.tolist()):
        row_weights = row_coverage[cell_index, :, top:bottom, None]
        weights = row_weights * column_coverage[cell_index, :, None, left:right]
        if masks is not None:
            weights *= masks[:, top:bottom, left:right]
        covered_gradients = gradients[top:bottom, left:right].reshape(-1, vector_length)
        weights = weights.reshape(len(windows_xyxy), len(covered_gradients))
        np.matmul(weights, covered_gradients, out=pooled[:, cell_index])
    return pooled


def _compute_cell_coverage(starts: np.ndarray, ends: np.ndarray, cell_count: int) -> np.ndarray:
    """Return (..., cell_count): the fraction of each grid cell along one axis that lies in each interval."""
    cell_starts = np.arange(cell_count, dtype=np.float32)
    coverage = np.minimum(ends[..., None], cell_starts + 1) - np.maximum(starts[..., None], cell_starts)
    return coverage * (coverage > MIN_CELL_COVERAGE)


def _batch_nearby_windows(windows_xyxy: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
    """Partition `indices` like a k-d tree, so that a batch's pooling cells cover few grid cells."""
    if len(indices) <= MAX_WINDOW_BATCH_SIZE:
        return [indices] if len(indices) else []
    split_axis = windows_xyxy[indices].var(0).argmax()
    sorted_indices = indices[np.argsort(windows_xyxy[indices, split_axis])]
    lower_half, upper_half = np.array_split(sorted_indices, 2)
    return _batch_nearby_windows(windows_xyxy, lower_half) + _batch_nearby_windows(windows_xyxy, upper_half)


def _size_to_box_scale(size: tuple[int, int]) -> np.ndarray:
    return np.array([*size, *size], np.float32)
