"""Selection by rank. On small arrays, NumPy's quantile functions spend most of their time on overhead."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def select_evenly(items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced items, including the first and the last."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def compute_lower_quantile(values: np.ndarray, quantile: float) -> float:
    """Return `np.quantile(values, quantile, method="lower")` of a nonempty array without NaN."""
    index = int(quantile * (values.size - 1))
    return float(np.partition(values, index, axis=None)[index])


def compute_median(values: np.ndarray) -> float:
    """Return `np.median(values)` of a nonempty array without NaN."""
    sorted_values = np.sort(values, axis=None)
    return (float(sorted_values[(values.size - 1) // 2]) + float(sorted_values[values.size // 2])) / 2
