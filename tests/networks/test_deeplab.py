import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from movseg.networks.deeplab import load_dilated_resnet, load_dilated_vgg
from movseg.networks.layers import IMAGENET_MEAN, IMAGENET_STD
from tests.backbones import write_resnet, write_vgg

IMAGES = torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def run_strided_resnet(tensors, depths, kernel_sizes):
    """The unmodified ImageNet network, with an output stride of 32."""

    def apply_layer(name, x, stride=1):
        weight = tensors[f"{name}.convolution.weight"]
        keys = "running_mean", "running_var", "weight", "bias"
        x = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        return F.batch_norm(x, *(tensors[f"{name}.normalization.{key}"] for key in keys))

    x = ((IMAGES / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)).permute(0, 3, 1, 2)
    x = F.max_pool2d(apply_layer("resnet.embedder.embedder", x, 2).relu(), 3, 2, 1)
    for stage_index, depth in enumerate(depths):
        for block_index in range(depth):
            name = f"resnet.encoder.stages.{stage_index}.layers.{block_index}"
            downsamples = stage_index > 0 and block_index == 0
            residual = x
            for layer_index in range(len(kernel_sizes)):
                stride = 2 if downsamples and layer_index == kernel_sizes.index(3) else 1
                residual = apply_layer(f"{name}.layer.{layer_index}", residual.relu(), stride)
            shortcut = apply_layer(f"{name}.shortcut", x, 2) if downsamples else x
            x = (residual + shortcut).relu()
    return x


@pytest.mark.parametrize(("depths", "kernel_sizes"), [((2, 2, 2, 2), (3, 3)), ((1, 2, 12, 2), (1, 3, 1))])
def test_dilated_resnet_equals_strided_resnet_when_subsampled(tmp_path, depths, kernel_sizes):
    path = write_resnet(tmp_path, depths, kernel_sizes) / "model.safetensors"
    features = load_dilated_resnet(path)(IMAGES)
    expected = run_strided_resnet(load_file(path), depths, kernel_sizes)
    assert features.shape == (1, 8, 8, 12)
    torch.testing.assert_close(features[..., ::4, ::4] / expected.max(), expected / expected.max())


def test_dilated_vgg_is_frozen_and_has_output_stride_8(tmp_path):
    features = load_dilated_vgg(write_vgg(tmp_path) / "model.safetensors")(IMAGES)
    assert features.shape == (1, 8, 8, 12)
    assert features.std() > 0 and not features.requires_grad
