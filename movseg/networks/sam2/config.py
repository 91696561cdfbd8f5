"""Input dimensions of SAM's modules. This module does not import torch."""

SAM_IMAGE_SIZE = 576
"""Side length S of the square input in pixels. SAM was trained at 1024. Multiples of 192 need no
padding in any attention window."""
SAM_GRID_SIZE = SAM_IMAGE_SIZE // 16
"""Side length of the image embedding."""
SAM_MASK_SIZE = SAM_IMAGE_SIZE // 4
"""Side length of mask prompts and predicted logits."""
SAM_POINT_COUNT = 6
"""Points per point prompt."""
SAM_MEMORY_COUNT = 4
"""Memories per call of the memory predictor."""
SAM_CONDITIONING_INDEX = 6
"""The temporal index of a prompted frame's memory. Index i below it is the (i + 1)th latest tracked frame."""
