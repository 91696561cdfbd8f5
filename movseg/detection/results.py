"""The public result type of detection. This module does not import NumPy, so that `--help` starts quickly."""

from dataclasses import dataclass

DEFAULT_MIN_SCORE = 0.5


@dataclass(frozen=True, kw_only=True)
class Detection:
    """One detected object.

    Attributes:
        image: Name of the input file; None for an array.
        frame: Zero-based frame index in a video; None for an image.
        label: Class name.
        bbox: (x, y, width, height) in zero-based pixels of the image, after EXIF orientation.
        score: Estimated probability that `label` is correct and `bbox` has an IoU >= 0.5 with the object.
    """

    image: str | None
    frame: int | None
    label: str
    bbox: tuple[int, int, int, int]
    score: float


def validate_min_score(min_score: float) -> None:
    """Raise ValueError unless `min_score` is a probability."""
    if not 0 <= min_score <= 1:
        raise ValueError(f"min_score must be between 0 and 1, got {min_score}")
