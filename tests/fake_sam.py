"""A fast fake of SAM's networks."""

from collections import Counter

import cv2
import numpy as np

from movseg.networks.sam2.config import SAM_MASK_SIZE


class FakeSamRuntime:
    """Segments red pixels. A memory is a green level, which offsets the logits predicted from it."""

    batch_size = 1

    def __init__(self):
        self.call_counts = Counter()

    def run(self, module_name, *inputs, keep_on_device=False):
        first_input, *other_inputs = map(np.stack, inputs)
        self.call_counts[module_name] += 1
        if module_name == "sam_image_encoder":
            return [cv2.resize(first_input[0], (SAM_MASK_SIZE,) * 2).astype(np.float32)[None]] * 3
        if module_name == "sam_memory_encoder":
            return [first_input[:, 0, :1, 1]]
        logits = first_input[..., 0] / 16 - 8
        if module_name == "sam_prompt_predictor":
            return [logits, np.zeros((1, 1))]
        if module_name == "sam_memory_predictor":
            logits = logits + other_inputs[-2].mean() / 255
        return [logits[None], np.ones((1, 1)), np.zeros((1, 1, 1)), np.full((1, 1), logits.max())]

    def concatenate_arrays(self, arrays):
        return np.concatenate(arrays)
