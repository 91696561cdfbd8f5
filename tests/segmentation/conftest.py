from dataclasses import replace

import pytest

from movseg.segmentation.pipeline import Segmenter
from movseg.segmentation.settings import PRESETS, Settings


@pytest.fixture(scope="session")
def segmenter():
    return Segmenter(Settings(device="cpu"))


@pytest.fixture(scope="session")
def coarse_segmenter():
    """The real pipeline on a 6×6 patch grid, which is fast enough for hundreds of frames."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "default", replace(PRESETS["default"], patch_count=36))
        return Segmenter(Settings(device="cpu"))
