from pathlib import Path

import numpy as np
import pytest
import torch

from movseg.errors import SetupError
from movseg.flow.backends import load_backend
from tests.flow.checkpoints import make_random_weights, write_constant_checkpoint

FIRST = np.random.RandomState(1).randint(0, 256, (60, 100, 3)).astype(np.uint8)
SECOND = np.roll(FIRST, 3, 1) // 2
SAMPLE_INDICES = [0, 30, 59], [0, 50, 99]
PTLFLOW_REFERENCE = [[-0.08472, 0.09172], [-0.82482, 1.01562], [-0.2443, 0.34014]]
"""The output of ptlflow 0.4.2 at SAMPLE_INDICES with `make_random_weights`."""
NVIDIA_REFERENCE = [[-0.26224, 0.3383], [-1.3523, 1.8153], [-0.30475, 0.38609]]
"""The same, with NVIDIA's four conventions patched into ptlflow."""


@pytest.mark.parametrize(
    ("metadata", "is_zipped", "expected"),
    [
        ({}, True, PTLFLOW_REFERENCE),
        ({"arch": "FlowNet2", "epoch": 0, "best_EPE": 1.0}, False, NVIDIA_REFERENCE),
    ],
    ids=["ptlflow", "nvidia"],
)
def test_flownet2_matches_reference_for_each_checkpoint_variant(tmp_path, metadata, is_zipped, expected):
    path = tmp_path / "weights"
    torch.save(
        {"state_dict": make_random_weights(), **metadata}, path, _use_new_zipfile_serialization=is_zipped
    )
    (flow,) = load_backend("flownet2", "cpu", path)(FIRST, SECOND)
    np.testing.assert_allclose(flow[SAMPLE_INDICES], expected, atol=5e-5)


def test_missing_checkpoint_error_includes_download_instructions():
    with pytest.raises(SetupError, match=r"NVIDIA/flownet2-pytorch.*ptlflow.*--checkpoint.*unmeasured"):
        load_backend("flownet2")


def test_loading_does_not_execute_pickled_code(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    torch.save({"state_dict": FileCreator()}, tmp_path / "code.ckpt")
    with pytest.raises(SetupError, match=r"code\.ckpt: .* contains objects other than weights"):
        load_backend("flownet2", "cpu", tmp_path / "code.ckpt")
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("<html>"), "file is corrupt, is not a checkpoint"),
        (lambda path: torch.save({"conv1.0.bias": torch.ones(64)}, path), "checkpoint does not contain"),
        (lambda path: torch.save([1], path), "checkpoint does not contain"),
        (lambda path: write_constant_checkpoint(path, (np.nan, 0)), "checkpoint produces non-finite flow"),
    ],
)
def test_invalid_checkpoint_error_names_path_and_cause(tmp_path, write_file, message):
    write_file(tmp_path / "bad.ckpt")
    with pytest.raises(SetupError, match=rf"bad\.ckpt: {message}"):
        load_backend("flownet2", "cpu", tmp_path / "bad.ckpt")(FIRST[:, :64], SECOND[:, :64])
