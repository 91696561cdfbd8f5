"""The loss plot and the sample sheet of a training run, as PNG data."""

from collections.abc import Mapping, Sequence
from io import BytesIO

import numpy as np

from movseg.export.overlay import draw_mask_overlay
from movseg.extras import make_missing_extra_error
from movseg.image.encoding import encode_png
from movseg.image.transforms import resize_image

try:
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise make_missing_extra_error("train", "the loss plot") from error

PANEL_WIDTH_INCHES = 7.4
PANEL_HEIGHT_INCHES = 3.6
MAX_LOSS_BIN_COUNT = 50
TILE_WIDTH = 384


def render_loss_plot(losses_by_stage: Mapping[str, Sequence[float]]) -> bytes:
    """Plot one panel per stage, with each step's loss and its mean over equal bins of steps."""
    panel_count = len(losses_by_stage)
    figure = Figure(figsize=(PANEL_WIDTH_INCHES, panel_count * PANEL_HEIGHT_INCHES), layout="constrained")
    for panel_index, (stage, losses) in enumerate(losses_by_stage.items()):
        points = np.column_stack([np.arange(1, len(losses) + 1), losses])
        bins = np.array_split(points, min(MAX_LOSS_BIN_COUNT, len(points)))
        bin_means = np.array([bin_points.mean(axis=0) for bin_points in bins])
        axes = figure.add_subplot(panel_count, 1, panel_index + 1)
        axes.plot(*points.T, color="C0", alpha=0.3, linewidth=1)
        axes.plot(*bin_means.T, color="C0", marker=".")
        axes.set(title=stage, xlabel="Step", ylabel="Cross-entropy", ylim=(0, None))
        axes.grid(alpha=0.3)
    buffer = BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def render_sample_sheet(samples: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> bytes:
    """Draw one row per sample, with the ground truth on the left and the prediction on the right.

    Args:
        samples: Tuples of an (H, W, 3) uint8 RGB image, its (H, W) bool ground truth and the predicted mask.
    """
    rows = []
    for image, *masks in samples:
        tile_height = max(1, TILE_WIDTH * image.shape[0] // image.shape[1])
        tile = resize_image(image, (TILE_WIDTH, tile_height))
        rows.append(np.hstack([draw_mask_overlay(tile, mask) for mask in masks]))
    return encode_png(np.vstack(rows))
