"""Types shared by the flow modules. Importing this module does not import NumPy."""

from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T")

FlowFormatName = Literal["flo", "kitti"]


class FlowEstimator(Protocol):
    """A loaded flow backend. It is thread-safe."""

    def __call__(
        self, first: "np.ndarray", second: "np.ndarray", /, bidirectional: bool = False
    ) -> list["np.ndarray"]:
        """Estimate the optical flow between two images.

        Args:
            first: (H, W, 3) uint8 RGB image of any size.
            second: Image of the same shape and dtype.
            bidirectional: Whether to also estimate the flow from `second` to `first`.

        Returns:
            The forward flow and, if requested, the backward flow: (H, W, 2) float32, in pixels.
        """


def list_directed_pairs(first: T, second: T, *, bidirectional: bool) -> list[tuple[T, T]]:
    """Return the (source, target) pair of each requested flow direction, forward first."""
    return [(first, second), (second, first)] if bidirectional else [(first, second)]
