"""FlyingThings3D (Mayer et al., CVPR 2016), with motion labels derived from its scene geometry."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from movseg.datasets import RenderPass, TrainTestSplit
from movseg.datasets.base import read_text_file
from movseg.errors import InputError, translate_os_errors
from movseg.image.listing import list_image_files

CAMERA_CODES = {"left": "L", "right": "R"}
RELATIVE_FOCAL_LENGTH = 1050 / 960
"""Focal length divided by image width. The stereo baseline is one world unit."""
MIN_RELATIVE_DISPLACEMENT = 0.0005
"""Smallest displacement that counts as motion, divided by depth: half a pixel if it is lateral."""
RELATIVE_NOISE_PER_DEPTH = 1e-5
"""Added to that threshold per unit of depth, because distant points have imprecise disparities."""
PFM_HEADER_PATTERN = re.compile(rb"P([Ff])\s+(\d+)\s+(\d+)\s+(-?)[\d.]+[ \r]*\n")
"""`F` for three channels or `f` for one, width, height, and a scale that is negative for little-endian."""


@dataclass(frozen=True)
class FlyingThingsSequence:
    """An `AnnotatedSequence` of one scene from one of the two stereo cameras."""

    root: Path
    scene: str
    """Such as `TRAIN/A/0000`."""
    view: str
    """`left` or `right`."""
    render_pass: RenderPass
    frame_paths: list[Path]
    poses: dict[int, np.ndarray]
    """4×4 camera-to-world matrices, keyed by index into `frame_paths`. Some scenes lack a few."""

    @property
    def name(self) -> str:
        return f"{self.scene}/{self.view}"

    @property
    def annotated_indices(self) -> list[int]:
        """A label requires the next frame's pose, so the last frame has none."""
        return [index for index in self.poses if index + 1 in self.poses]

    def read_flow(self, index: int) -> np.ndarray:
        """Return the (H, W, 2) float32 flow to the next frame in pixels, with 0 for non-finite values."""
        flow = read_pfm(self.get_geometry_paths(index)[0])[..., :2]
        return np.nan_to_num(flow, posinf=0, neginf=0)

    def read_ground_truth(self, index: int) -> np.ndarray:
        """Return the (H, W) bool mask of the objects that move between this frame and the next."""
        paths = self.get_geometry_paths(index)
        arrays = [read_pfm(path) for path in paths]
        flow, disparity, disparity_change, object_ids = arrays
        for path, array in zip(paths, arrays, strict=True):
            expected_shape = (*flow.shape[:2], 3 if array is flow else 1)
            if array.shape != expected_shape:
                raise InputError(f"expected shape {expected_shape}, got {array.shape}", path=path)
        motion_mask = compute_motion_mask(
            disparity[..., 0], disparity_change[..., 0], flow, self.poses[index], self.poses[index + 1]
        )
        return label_objects_by_majority(motion_mask, object_ids[..., 0])

    def get_geometry_paths(self, index: int) -> list[Path]:
        """Return the paths of a frame's flow, disparity, disparity change and object ids."""
        stem = self.frame_paths[index].stem
        forward_directory = f"{self.scene}/into_future/{self.view}"
        flow_name = f"OpticalFlowIntoFuture_{stem}_{CAMERA_CODES[self.view]}.pfm"
        return [
            self.root / f"optical_flow/{forward_directory}/{flow_name}",
            self.root / f"disparity/{self.name}/{stem}.pfm",
            self.root / f"disparity_change/{forward_directory}/{stem}.pfm",
            self.root / f"object_index/{self.name}/{stem}.pfm",
        ]


def read_flying_things(
    root: Path, split: TrainTestSplit, render_pass: RenderPass | None = None
) -> list[FlyingThingsSequence]:
    """Return the sequences of `split` that have at least one label, sorted by name.

    Args:
        root: Directory that contains the extracted archives: `frames_finalpass`, `optical_flow` and so on.
        render_pass: Defaults to `final` if it is present, else `clean`.
    """
    render_passes: tuple[RenderPass, ...] = (render_pass,) if render_pass else ("final", "clean")
    passes_by_directory = {
        f"frames_{name}pass{suffix}/{split.upper()}": name
        for name in render_passes
        for suffix in ("", "_webp")
    }
    directory = next((name for name in passes_by_directory if (root / name).is_dir()), None)
    if directory is None:
        reason = f"not a FlyingThings3D directory: expected one of {', '.join(passes_by_directory)}"
        raise InputError(reason, path=root)
    view_directories = [
        path for view in CAMERA_CODES for path in (root / directory).glob(f"[ABC]/[0-9]*/{view}")
    ]
    sequences = [
        _read_sequence(root, path, passes_by_directory[directory]) for path in sorted(view_directories)
    ]
    sequences = [sequence for sequence in sequences if sequence.annotated_indices]
    if not sequences:
        raise InputError("no scene has two consecutive frames with camera poses", path=root / directory)
    return sequences


def compute_motion_mask(
    disparity: np.ndarray,
    disparity_change: np.ndarray,
    flow: np.ndarray,
    pose: np.ndarray,
    next_pose: np.ndarray,
) -> np.ndarray:
    """Find the pixels whose 3-D point has moved in world coordinates by the next frame.

    Args:
        disparity: (H, W), in pixels.
        disparity_change: (H, W), in pixels.
        flow: (H, W, 2), in pixels.
        pose: 4×4 camera-to-world matrix of this frame.
        next_pose: The same matrix of the next frame.

    Returns:
        (H, W) bool mask, False where an input is not finite.
    """
    y, x = np.mgrid[: disparity.shape[0], : disparity.shape[1]]
    with np.errstate(all="ignore"):
        points = _unproject_pixels(x, y, disparity)
        next_disparity = disparity.astype(np.float64) + disparity_change
        next_points = _unproject_pixels(x + flow[..., 0], y + flow[..., 1], next_disparity)
        next_to_current = np.linalg.solve(pose, next_pose)
        next_points = next_points @ next_to_current[:3, :3].T + next_to_current[:3, 3]
        displacement = np.linalg.norm(next_points - points, axis=2)
        depth = np.abs(points[..., 2])
        threshold = depth * (MIN_RELATIVE_DISPLACEMENT + RELATIVE_NOISE_PER_DEPTH * depth)
        return np.isfinite(displacement) & (displacement > threshold)


def label_objects_by_majority(motion_mask: np.ndarray, object_ids: np.ndarray) -> np.ndarray:
    """Return the (H, W) bool mask of the objects that have more than half their pixels in `motion_mask`."""
    _, object_indices, areas = np.unique(object_ids, return_inverse=True, return_counts=True)
    moving_areas = np.bincount(object_indices.ravel(), motion_mask.ravel())
    return (2 * moving_areas > areas)[object_indices]


def read_pfm(path: Path) -> np.ndarray:
    """Return a portable float map as (H, W, C) float32. OpenCV's reader prints on truncated files."""
    with translate_os_errors(InputError, path):
        data = path.read_bytes()
    if header := PFM_HEADER_PATTERN.match(data):
        height, width = int(header[3]), int(header[2])
        channel_count = 3 if header[1] == b"F" else 1
        dtype = np.dtype("<f4" if header[4] else ">f4")
        if len(data) - header.end() == dtype.itemsize * height * width * channel_count:
            bottom_up_rows = np.frombuffer(data, dtype, offset=header.end())
            return bottom_up_rows.reshape(height, width, channel_count)[::-1].astype(np.float32)
    raise InputError("invalid or truncated PFM file", path=path)


def _unproject_pixels(x: np.ndarray, y: np.ndarray, disparity: np.ndarray) -> np.ndarray:
    """Return (H, W, 3) points in Blender's camera coordinates: x right, y up, z backward."""
    height, width = x.shape
    z = np.full(x.shape, -RELATIVE_FOCAL_LENGTH * width)
    rays = np.dstack([x - (width - 1) / 2, (height - 1) / 2 - y, z])
    return rays / disparity[..., None]


def _read_sequence(root: Path, view_directory: Path, render_pass: RenderPass) -> FlyingThingsSequence:
    scene, view = "/".join(view_directory.parts[-4:-1]), view_directory.name
    frame_paths = [path for path in list_image_files(view_directory) if path.stem.isdecimal()]
    frame_numbers = [int(path.stem) for path in frame_paths]
    for number, next_number in pairwise(frame_numbers):
        if next_number != number + 1:
            reason = f"frame {number + 1:04d} is missing, or frame {number:04d} is duplicated"
            raise InputError(reason, path=view_directory)
    all_poses = _read_poses(root / "camera_data" / scene / "camera_data.txt", CAMERA_CODES[view])
    poses = {index: all_poses[number] for index, number in enumerate(frame_numbers) if number in all_poses}
    sequence = FlyingThingsSequence(root, scene, view, render_pass, frame_paths, poses)
    for index in sequence.annotated_indices:
        for path in sequence.get_geometry_paths(index):
            if not path.is_file():
                raise InputError("file not found; the frame's label is derived from it", path=path)
    return sequence


def _read_poses(path: Path, camera_code: str) -> dict[int, np.ndarray]:
    """Return poses by frame number. Each `Frame N` line precedes row-major matrices for `L` and `R`."""
    entries = re.findall(rf"Frame (\d+)\n(?:L .*\n)??{camera_code} (.*)", read_text_file(path))
    try:
        poses = {int(number): np.array(values.split(), float).reshape(4, 4) for number, values in entries}
        if not all(np.isfinite(pose).all() and np.linalg.det(pose) for pose in poses.values()):
            raise ValueError("singular or non-finite pose")
    except ValueError as error:
        raise InputError("expected an invertible 4x4 pose after each L and R", path=path) from error
    return poses
