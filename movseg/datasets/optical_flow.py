"""Image pairs with ground-truth flow, in the layouts of Middlebury, MPI Sintel and KITTI."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from movseg.errors import InputError, translate_os_errors
from movseg.flow.io import read_flow
from movseg.image.io import read_raw_image
from movseg.image.transforms import format_size


@dataclass(frozen=True)
class FlowPair:
    scene: str
    first_path: Path
    second_path: Path
    ground_truth_path: Path

    def read_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return both (H, W, 3) uint8 RGB images, the (H, W, 2) flow in pixels and its (H, W) valid mask."""
        flow, valid_mask = read_flow(self.ground_truth_path)
        if not valid_mask.any():
            raise InputError("no pixel has valid flow", path=self.ground_truth_path)
        first_image, second_image = read_raw_image(self.first_path), read_raw_image(self.second_path)
        for path, image in ((self.first_path, first_image), (self.second_path, second_image)):
            if image.shape[:2] != valid_mask.shape:
                image_size, flow_size = format_size(image.shape[1::-1]), format_size(flow.shape[1::-1])
                raise InputError(
                    f"image is {image_size}, but its ground-truth flow is {flow_size}", path=path
                )
        return first_image, second_image, flow, valid_mask


def read_flow_pairs(root: Path) -> list[FlowPair]:
    """Return the pairs of every dataset that is extracted in `root` or in one of its subdirectories."""
    with translate_os_errors(InputError, root):
        directories = [root, *sorted(path for path in root.iterdir() if path.is_dir())]
    finders = (_find_middlebury_pairs, _find_sintel_pairs, _find_kitti_pairs)
    pairs = [pair for directory in directories for find_pairs in finders for pair in find_pairs(directory)]
    if not pairs:
        raise InputError(
            "no ground-truth flow found: expected Middlebury's other-gt-flow, Sintel's training/flow with "
            "clean or final, or KITTI's training/flow_occ",
            path=root,
        )
    for pair in pairs:
        for path in (pair.first_path, pair.second_path):
            if not path.exists():
                raise InputError(f"image not found, but {pair.ground_truth_path} exists", path=path)
    return pairs


def _find_middlebury_pairs(root: Path) -> Generator[FlowPair]:
    for flow_path in sorted(root.glob("other-gt-flow/*/flow10.flo")):
        scene = flow_path.parent.name
        directory = root / "other-data" / scene
        yield FlowPair(f"Middlebury {scene}", directory / "frame10.png", directory / "frame11.png", flow_path)


def _find_sintel_pairs(root: Path) -> Generator[FlowPair]:
    for render_pass in ("clean", "final"):
        if not (root / "training" / render_pass).is_dir():
            continue
        for flow_path in sorted(root.glob(f"training/flow/*/frame_{'[0-9]' * 4}.flo")):
            scene, frame_number = flow_path.parent.name, int(flow_path.stem[-4:])
            directory = root / "training" / render_pass / scene
            first_path = directory / f"frame_{frame_number:04d}.png"
            second_path = directory / f"frame_{frame_number + 1:04d}.png"
            yield FlowPair(f"Sintel {render_pass} {scene}", first_path, second_path, flow_path)


def _find_kitti_pairs(root: Path) -> Generator[FlowPair]:
    year, directory_name = (2015, "image_2") if (root / "training/image_2").is_dir() else (2012, "colored_0")
    for flow_path in sorted(root.glob("training/flow_occ/[0-9]*_10.png")):
        first_path = root / "training" / directory_name / flow_path.name
        second_path = first_path.with_name(f"{flow_path.stem[:-2]}11.png")
        yield FlowPair(f"KITTI {year}", first_path, second_path, flow_path)
