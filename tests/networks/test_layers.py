import torch
from hypothesis import given
from hypothesis import strategies as st

from movseg.networks.layers import ConvGRU, map_to_tokens, tokens_to_map


def test_conv_gru_follows_the_gru_equations():
    torch.manual_seed(0)
    gru = ConvGRU(1, 1, 1)
    (xz, hz, bz), (xr, hr, br), (xh, hh, bh) = (
        (*gate.weight.ravel(), *gate.bias) for gate in (gru.update_gate, gru.reset_gate, gru.candidate)
    )
    x, h = torch.randn(2, 1, 1, 1, 1)
    z, r = torch.sigmoid(x * xz + h * hz + bz), torch.sigmoid(x * xr + h * hr + br)
    expected = (1 - z) * h + z * torch.tanh(x * xh + r * h * hh + bh)
    torch.testing.assert_close(gru(x, h, torch.zeros(1, 1, 1, 2)), expected)


def test_conv_gru_warps_the_hidden_state_by_the_grid():
    torch.manual_seed(0)
    gru = ConvGRU(2, 3, 3)
    x, hidden_state = torch.randn(1, 2, 4, 6), torch.randn(1, 3, 4, 6)
    mirror_matrix = torch.tensor([[[-1.0, 0, 0], [0, 1, 0]]])
    mirror_grid = torch.nn.functional.affine_grid(mirror_matrix, x.shape, align_corners=False)
    torch.testing.assert_close(gru(x, hidden_state, mirror_grid), gru(x, hidden_state.flip(3), None))


@given(st.tuples(*[st.integers(1, 4)] * 4))
def test_tokens_to_map_inverts_map_to_tokens(shape):
    feature_map = torch.arange(torch.Size(shape).numel()).view(shape)
    assert torch.equal(tokens_to_map(map_to_tokens(feature_map), feature_map), feature_map)
