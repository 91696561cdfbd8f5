"""The coarse categories that every tracked object is assigned to."""

from typing import Literal, get_args

CategoryName = Literal["person", "animal", "vehicle", "other"]
CATEGORIES: tuple[CategoryName, ...] = get_args(CategoryName)
"""In the order of the model's category channels."""
