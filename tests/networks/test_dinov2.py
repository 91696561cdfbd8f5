import numpy as np
import torch
from safetensors.torch import load_file
from transformers import Dinov2Config, Dinov2Model

from movseg.networks.feature_extractor import FeatureExtractor
from movseg.networks.hub import BACKBONE
from movseg.networks.runtime.torch_runtime import TorchRuntime
from tests.scenes import make_background


def test_backbone_features_match_transformers_on_a_non_square_grid():
    config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    tensors = load_file(BACKBONE.resolve_path(None))
    reference = Dinov2Model.from_pretrained(None, config=config, state_dict=tensors)
    image = make_background((14 * 10, 14 * 6))
    pixels = (torch.tensor(image) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    with torch.no_grad():
        hidden_states = reference(pixels.permute(2, 0, 1)[None], output_hidden_states=True).hidden_states
        patch_tokens = [reference.layernorm(hidden_states[depth][0, 1:]) for depth in (5, 9, 12)]
        expected = torch.cat([torch.layer_norm(tokens, [384]) for tokens in patch_tokens], 1)
    expected = (16 * expected).clamp(-127, 127).T.reshape(1152, 6, 10).numpy()

    runtime = TorchRuntime(None, None, "cpu", half_precision=False)
    (features,) = FeatureExtractor(runtime, (10, 6)).extract_features([image])

    assert features.dtype == np.int8
    np.testing.assert_allclose(features, expected, rtol=0, atol=0.51)  # Rounding contributes 0.5.
