"""The entry point through which commands and the Python API load a model. Imports no NumPy."""

from movseg.segmentation.base import VideoSegmenter
from movseg.segmentation.settings import Settings


def load_segmenter(settings: Settings) -> VideoSegmenter:
    """Load the model that `settings` describes, with keyframe or two-stream weights.

    Raises:
        SetupError: If the weights, a pretrained model, the device or an optional package is unavailable.
    """
    from movseg.segmentation.pipeline import Segmenter  # Slow to import, and not needed for invalid input.

    return Segmenter(settings)
