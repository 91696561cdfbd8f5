"""The blocks of a window's feature vector. This module does not import NumPy: `--help` loads it."""

from dataclasses import dataclass
from typing import Literal

DescriptorName = Literal["dinov2", "sift", "colour"]
"""Spelled as in `--descriptors` and in report.json."""

Region = Literal["window", "mask", "full_image", "rings"]
"""The paper's W, M (the window, weighted by its mask) and F, and the context rings around the window."""

RING_WIDTH_RATIOS = (0.12, 0.4)
"""Extent of each context ring beyond the window, as a fraction of the window's width or height."""


@dataclass(frozen=True)
class FeatureSpec:
    """One block of a window's feature vector: a Fisher vector for each pooling cell of a region.

    Attributes:
        descriptor: Local descriptor that is pooled.
        region: Image region that is pooled.
        pyramid_size: If above 1, a spatial pyramid level of this many cells per side follows the
            cell of the entire window.
        normalization: "cell" gives each cell unit L2 norm. "object" scales all cells by one factor, to the
            same total norm.
    """

    descriptor: DescriptorName
    region: Region
    pyramid_size: int = 1
    normalization: Literal["cell", "object"] = "cell"

    @property
    def key(self) -> str:
        """The name under which this block's arrays are stored."""
        return f"{self.descriptor}-{self.region}-{self.pyramid_size}-{self.normalization}"

    @property
    def cells_xyxy(self) -> list[tuple[float, float, float, float]]:
        """The pooling cells, in coordinates where the window is (0, 0, 1, 1)."""
        if self.region == "rings":
            cells: list[tuple[float, float, float, float]] = []
            for ratio in RING_WIDTH_RATIOS:
                cells += [(-ratio, 0, 0, 1), (0, -ratio, 1, 0), (1, 0, 1 + ratio, 1), (0, 1, 1, 1 + ratio)]
            return cells
        size = self.pyramid_size
        cells = [
            (x / size, y / size, (x + 1) / size, (y + 1) / size) for y in range(size) for x in range(size)
        ]
        return [(0, 0, 1, 1), *cells] if size > 1 else cells
