from pathlib import Path

import pytest

from movseg.segmentation.settings import Settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("preset", "slow"),
        ("preset", ["fast"]),
        ("refine", "SAM"),
        ("device", "gpu"),
        ("flow", "raft"),
        ("threads", 0),
        ("threads", "2"),
        ("threads", True),
        ("threshold", 1),
        ("threshold", "0.5"),
        ("threshold", float("nan")),
        ("weights", 3),
    ],
)
def test_settings_error_names_parameter_and_value(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be") as error:
        Settings(**{name: value})
    assert str(error.value).endswith(f"got {value!r}")


def test_settings_rejects_checkpoint_for_backend_without_weights():
    with pytest.raises(ValueError, match="checkpoint"):
        Settings(flow="dis", checkpoint="flownet2.pth")


def test_settings_converts_strings_to_paths():
    assert Settings(weights="a.safetensors").weights == Path("a.safetensors")
