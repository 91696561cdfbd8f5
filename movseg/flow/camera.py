"""Camera motion: the homography and the epipolar geometry that explain most of a flow field."""

from functools import lru_cache

import cv2
import numpy as np

from movseg.flow.ops import make_coordinate_grid, pad_to_min_size

SAMPLE_COUNT = 570
"""Approximate size of the sampling grid before its center is thinned."""
CENTER_RADIUS = 0.4
"""Radius of the thinned region, in normalized image coordinates."""
INLIER_THRESHOLD_DIAGONALS = 1 / 700
INLIER_THRESHOLD_MOTION_RATIO = 0.02
"""Flow error grows with the motion, so this fraction of the median magnitude is added to the threshold."""
RANSAC_ITERATIONS = 100
EPIPOLAR_THRESHOLD_RATIO = 0.6
"""Epipolar distance has one dimension instead of two, so its inlier threshold is this much lower."""
EPIPOLAR_RANSAC_ITERATIONS = 40


def estimate_camera_flow(flow: np.ndarray) -> np.ndarray:
    """Fit a homography to `flow` with RANSAC.

    Args:
        flow: (H, W, 2) float32, in pixels.

    Returns:
        The (H, W, 2) float32 flow of the homography, or the median translation if the fit is degenerate.
    """
    height, width = flow.shape[:2]
    diagonal = float(np.hypot(height, width))
    coordinates = make_coordinate_grid(height, width)
    points, displacements, threshold = _sample_correspondences(flow)
    homography, _ = cv2.findHomography(
        points, points + displacements, cv2.RANSAC, threshold, maxIters=RANSAC_ITERATIONS
    )
    if homography is not None:
        camera_flow = cv2.perspectiveTransform(coordinates, homography) - coordinates
        if cv2.norm(camera_flow, cv2.NORM_INF) < diagonal:
            return camera_flow
    return np.full_like(flow, np.median(displacements, 0))


def compute_epipolar_distance(flow: np.ndarray) -> np.ndarray:
    """Fit a fundamental matrix to `flow` with RANSAC, and return each pixel's epipolar distance.

    Unlike the residual of a homography, this is zero for the parallax of a static scene. If the scene is
    planar or the camera does not translate, the matrix is ambiguous and may explain a moving object too.

    Args:
        flow: (H, W, 2) float32, in pixels.

    Returns:
        (H, W) float32 in pixels; zero if the fit fails.
    """
    points, displacements, threshold = _sample_correspondences(flow)
    fundamental, _ = cv2.findFundamentalMat(
        points,
        points + displacements,
        cv2.FM_RANSAC,
        EPIPOLAR_THRESHOLD_RATIO * threshold,
        0.99,
        EPIPOLAR_RANSAC_ITERATIONS,
    )
    if fundamental is None:
        return np.zeros(flow.shape[:2], np.float32)
    coordinates = make_coordinate_grid(*flow.shape[:2])
    line_x, line_y, line_offset = cv2.split(
        cv2.transform(coordinates, fundamental / np.abs(fundamental).max())
    )
    target_x, target_y = cv2.split(coordinates + flow)
    return np.abs(line_x * target_x + line_y * target_y + line_offset) / (
        cv2.magnitude(line_x, line_y) + 1e-12
    )


def subtract_camera_flow(flow: np.ndarray) -> np.ndarray:
    """Return the residual of an (H, W, 2) float32 flow of any size after camera motion compensation."""
    height, width = flow.shape[:2]
    return flow - estimate_camera_flow(pad_to_min_size(flow))[:height, :width]


def _sample_correspondences(flow: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return (N, 2) points, their displacements, and the inlier threshold in pixels."""
    height, width = flow.shape[:2]
    sample_indices = _make_sample_indices(height, width)
    displacements = flow[sample_indices]
    median_magnitude = float(np.median(np.hypot(*displacements.T)))
    threshold = INLIER_THRESHOLD_DIAGONALS * float(np.hypot(height, width))
    threshold += INLIER_THRESHOLD_MOTION_RATIO * median_magnitude
    return make_coordinate_grid(height, width)[sample_indices], displacements, threshold


@lru_cache(maxsize=16)
def _make_sample_indices(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of a grid that is sparser at the center, where a subject would dominate."""
    stride = max(1, round((height * width / SAMPLE_COUNT) ** 0.5))
    rows, columns = np.mgrid[stride // 2 : height : stride, stride // 2 : width : stride]
    is_central = np.hypot(rows / height - 0.5, columns / width - 0.5) < CENTER_RADIUS
    is_on_coarse_grid = (rows // stride % 2 == 0) & (columns // stride % 2 == 0)
    selected = ~is_central | is_on_coarse_grid
    return rows[selected], columns[selected]
