"""Minimal optical flow datasets in their publishers' directory layouts."""

from pathlib import Path

import numpy as np

from movseg.flow.io import FORMATS_BY_SUFFIX
from tests.clips import make_texture, write_image_directory

LAYOUTS = {
    "Middlebury Venus": ("other-data/Venus", "frame10.png", "frame11.png", "other-gt-flow/Venus/flow10.flo"),
    "Sintel final cave": (
        "training/final/cave",
        "frame_0009.png",
        "frame_0010.png",
        "training/flow/cave/frame_0009.flo",
    ),
    "KITTI 2015": ("training/image_2", "000010_10.png", "000010_11.png", "training/flow_occ/000010_10.png"),
    "KITTI 2012": ("training/colored_0", "000003_10.png", "000003_11.png", "training/flow_occ/000003_10.png"),
}


def write_flow_pair(root: Path, scene: str, annotated_flow: tuple[float, float] = (2, 0)) -> Path:
    """A 2-pixel pan whose ground truth is `annotated_flow`, except for an invalid 8-pixel border."""
    directory, *names, flow_name = LAYOUTS[scene]
    image = make_texture((64, 48))
    write_image_directory(root / directory, [image, np.roll(image, 2, 1)], names)
    flow, path = np.full((48, 64, 2), 1e10, np.float32), root / flow_name
    flow[8:-8, 8:-8] = annotated_flow
    path.parent.mkdir(parents=True, exist_ok=True)
    FORMATS_BY_SUFFIX[path.suffix].write_file(path, flow)
    return root
