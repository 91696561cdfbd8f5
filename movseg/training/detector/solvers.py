"""Fits the detector's components: the vocabulary, the SVMs, the box regressors and the context model.

The SVMs and regressors of all classes are fitted together by Adam on streamed batches. liblinear would need
the decoded store in memory, at 16 bytes per value, and separate passes for each class.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from torch import Tensor
from torch.nn import functional as F

from movseg.detection.evaluation import IGNORED, POSITIVE, GroundTruth, match_detections
from movseg.detection.fisher import Vocabulary
from movseg.detection.postprocessing import (
    BACKGROUND_MARGIN,
    SHARED_FEATURE_COUNT,
    ScoredBoxes,
    compute_context_features,
)
from movseg.training.detector.sampling import WindowTargets

VARIANCE_FLOOR_RATIO = 0.01
"""Relative to the mean variance. Without it, a Gaussian collapses onto the descriptors of flat patches."""
MAX_EM_ITERATIONS = 30

SVM_LEARNING_RATE = 4e-3
BIAS_LEARNING_RATE_FACTOR = 10
POSITIVE_WEIGHT = 3

REGRESSOR_LEARNING_RATE = 1e-3
REGRESSOR_WEIGHT_DECAY = 1e-3
REGRESSOR_CLASS_SCALE = 0.5
"""Scale of a class's residual on top of the regressor that all classes share."""
SMOOTH_L1_BETA = 0.05

CONTEXT_CLASS_SCALE = 0.3
"""Scale of class-specific context features. They have few examples, so they are regularized more."""
MAX_LBFGS_ITERATIONS = 1000

BatchSource = Callable[[], Iterable[tuple[np.ndarray, WindowTargets]]]
"""Each call makes one pass over batches of (B, length) float32 features. The solver overwrites them."""


def fit_vocabulary(descriptors: np.ndarray, pca_dimensions: int, gaussian_count: int) -> Vocabulary:
    """Fit a PCA and a diagonal Gaussian mixture to (N, d) descriptors."""
    pca = PCA(pca_dimensions, svd_solver="covariance_eigh")
    reduced = pca.fit_transform(descriptors.astype(np.float32)).astype(np.float64)
    mixture = GaussianMixture(
        gaussian_count,
        covariance_type="diag",
        reg_covar=VARIANCE_FLOOR_RATIO * reduced.var(0).mean(),
        max_iter=MAX_EM_ITERATIONS,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(reduced)
    arrays = pca.mean_, pca.components_.T, mixture.weights_, mixture.means_, np.sqrt(mixture.covariances_)
    return Vocabulary(*(array.astype(np.float32) for array in arrays))


def fit_svms(
    iter_batches: BatchSource, class_count: int, epoch_count: int, weight_decay: float
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize the mean squared hinge loss plus weight_decay / 2 · |w|², for each class.

    Returns:
        (length, classes) weights and (classes,) biases.
    """

    def compute_loss(margins: Tensor, targets: WindowTargets) -> Tensor:
        labels = torch.from_numpy(targets.labels).float()
        example_weights = torch.where(labels == POSITIVE, POSITIVE_WEIGHT, labels.abs())
        return (example_weights * F.relu(1 - labels * margins) ** 2).sum()

    return _fit_linear_model(
        iter_batches,
        compute_loss,
        initial_bias=torch.full((class_count,), BACKGROUND_MARGIN),
        epoch_count=epoch_count,
        learning_rate=SVM_LEARNING_RATE,
        weight_decay=weight_decay,
    )


def fit_regressors(
    iter_batches: BatchSource, class_count: int, epoch_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit box regressors as one shared model plus a residual per class, by the smooth L1 loss.

    Returns:
        (length, 4 × classes) weights and (4 × classes,) biases.
    """

    def combine_outputs(outputs: Tensor) -> Tensor:
        """Map (..., 4 + 4 × classes) to (..., classes, 4)."""
        class_residuals = outputs[..., 4:].unflatten(-1, (class_count, 4))
        return outputs[..., None, :4] + REGRESSOR_CLASS_SCALE * class_residuals

    def compute_loss(outputs: Tensor, targets: WindowTargets) -> Tensor:
        class_ids = torch.from_numpy(targets.target_class_ids)
        predicted_deltas = combine_outputs(outputs)[torch.arange(len(outputs)), class_ids]
        target_deltas = torch.from_numpy(targets.box_deltas)
        return F.smooth_l1_loss(predicted_deltas, target_deltas, reduction="sum", beta=SMOOTH_L1_BETA)

    parameters = _fit_linear_model(
        iter_batches,
        compute_loss,
        initial_bias=torch.zeros(4 + 4 * class_count),
        epoch_count=epoch_count,
        learning_rate=REGRESSOR_LEARNING_RATE,
        weight_decay=REGRESSOR_WEIGHT_DECAY,
    )
    weights, bias = (combine_outputs(torch.from_numpy(array)).flatten(-2).numpy() for array in parameters)
    return weights, bias


def fit_context_model(
    ground_truths: Sequence[GroundTruth], class_names: Sequence[str], boxes_per_image: Sequence[ScoredBoxes]
) -> np.ndarray:
    """Fit the logistic model of context rescoring to detections in images that the SVMs have not seen.

    Returns:
        (classes, context features) float32 weights for `rescore_with_context`.
    """
    match_labels = np.concatenate(
        [
            match_detections(ground_truth, class_names, boxes, boxes.class_scores)
            for ground_truth, boxes in zip(ground_truths, boxes_per_image, strict=True)
        ]
    )
    is_scored = match_labels != IGNORED
    features = np.concatenate([compute_context_features(boxes) for boxes in boxes_per_image])[is_scored]
    class_ids = np.concatenate([boxes.class_ids for boxes in boxes_per_image])[is_scored]
    box_count, feature_count = features.shape
    class_features = np.zeros((box_count, len(class_names), feature_count), np.float32)
    class_features[np.arange(box_count), class_ids] = CONTEXT_CLASS_SCALE * features
    examples = np.hstack([features[:, :SHARED_FEATURE_COUNT], class_features.reshape(box_count, -1)])

    # Pseudo-examples at the margins +1 and −1 keep the fit defined if all boxes have the same label.
    pseudo_examples = np.zeros((2, examples.shape[1]), np.float32)
    pseudo_examples[:, 0] = 1, -1
    is_positive = np.append(match_labels[is_scored] == POSITIVE, [True, False])
    logistic_model = LogisticRegression(max_iter=MAX_LBFGS_ITERATIONS)
    logistic_model.fit(np.vstack([examples, pseudo_examples]), is_positive)

    shared_weights, class_weights = np.split(logistic_model.coef_[0], [SHARED_FEATURE_COUNT])
    weights = CONTEXT_CLASS_SCALE * class_weights.reshape(len(class_names), feature_count)
    weights[:, :SHARED_FEATURE_COUNT] += shared_weights
    weights[:, SHARED_FEATURE_COUNT] += logistic_model.intercept_[0]  # The weight of the constant feature.
    return weights.astype(np.float32)


def _fit_linear_model(
    iter_batches: BatchSource,
    compute_loss: Callable[[Tensor, WindowTargets], Tensor],
    *,
    initial_bias: Tensor,
    epoch_count: int,
    learning_rate: float,
    weight_decay: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Run Adam with a learning rate that decays linearly to 0. `compute_loss` sums over a batch."""
    feature_sum = np.float32(0)
    example_count = batch_count = 0
    for features, _ in iter_batches():
        feature_sum = feature_sum + features.sum(0)
        example_count += len(features)
        batch_count += 1
    # Centering removes the component that all features share, which would otherwise limit the step size.
    feature_mean = torch.from_numpy(feature_sum / np.float32(example_count))

    weights = torch.zeros(len(initial_bias), len(feature_mean), requires_grad=True)
    bias = initial_bias.clone().requires_grad_()
    parameter_groups = [
        {"params": [weights], "lr": learning_rate, "weight_decay": weight_decay},
        {"params": [bias], "lr": BIAS_LEARNING_RATE_FACTOR * learning_rate},
    ]
    optimizer = torch.optim.Adam(parameter_groups, fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epoch_count * batch_count)
    for _ in range(epoch_count):
        for features, targets in iter_batches():
            optimizer.zero_grad()
            outputs = F.linear(torch.from_numpy(features).sub_(feature_mean), weights, bias)
            loss = compute_loss(outputs, targets) * batch_count / example_count
            loss.backward()
            optimizer.step()
            scheduler.step()
    with torch.no_grad():
        return weights.T.contiguous().numpy(), (bias - weights @ feature_mean).numpy()
