"""FlowNet2 checkpoints that are small on disk, because their tensors are overlapping views."""

import numpy as np
import torch

from movseg.flow.flownet2 import NVIDIA_VARIANT, FlowNet2


def get_tensor_shapes():
    with torch.device("meta"):
        return {name: tensor.shape for name, tensor in sorted(FlowNet2(NVIDIA_VARIANT).state_dict().items())}


def make_random_weights():
    """Return seeded weights, scaled so that every layer affects the output."""
    rng = np.random.RandomState(0)
    weights = {}
    for name, shape in get_tensor_shapes().items():
        strides = (7, 11, 1009, 101)[: len(shape)]
        element_count = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        scale = (shape.numel() / shape[0]) ** -0.5 if name.endswith("weight") else 0.02
        if name.startswith("flownets_d.predict_flow2"):
            scale *= 1000
        values = torch.from_numpy((scale * rng.standard_normal(element_count)).astype(np.float32))
        weights[name] = values.as_strided(shape, strides)
    return weights


def write_constant_checkpoint(path, displacement):
    """Write weights that predict `displacement` for any image pair whose sides are multiples of 64."""
    weights = {name: torch.zeros(()).expand(shape) for name, shape in get_tensor_shapes().items()}
    weights["flownetfusion.predict_flow0.bias"] = torch.tensor(displacement)
    torch.save({"state_dict": weights}, path)
    return path
