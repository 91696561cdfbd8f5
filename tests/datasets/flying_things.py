"""A minimal FlyingThings3D, ray-traced so that its images, flow, disparities and poses are consistent.

A stereo camera translates and rotates in front of a wall, a static ball and a moving ball.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from tests.clips import write_image_directory

WALL_ID, STATIC_BALL_ID, MOVING_BALL_ID = 0, 7, 412
FIRST_FRAME_NUMBER = 6
BALL_RADIUS, WALL_Y = 2.2, 40.0
INITIAL_ROTATION = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
"""The world's z is up, and a camera looks down its own -z."""


@dataclass(frozen=True)
class RenderedFrame:
    image: np.ndarray
    object_ids: np.ndarray
    disparity: np.ndarray
    disparity_change: np.ndarray
    flow: np.ndarray


class StereoScene:
    def __init__(self, seed: int, size: tuple[int, int] = (96, 54), velocity=None) -> None:
        """`velocity` is that of the moving ball, in world units per frame."""
        rng = np.random.default_rng(seed)
        self.size, self.focal_length = size, 35 / 32 * size[0]
        self.camera_velocity, self.angular_velocity = rng.uniform(-0.25, 0.25, 3), rng.uniform(-0.01, 0.01, 3)
        side, angle = rng.choice([-1, 1]), rng.uniform(0, 2 * np.pi)
        self.ball_centers = {
            STATIC_BALL_ID: np.array([4.0 * side, rng.uniform(16, 22), rng.uniform(-2, 2)]),
            MOVING_BALL_ID: np.array([-3.0 * side, rng.uniform(16, 22), rng.uniform(-2, 2)]),
        }
        sampled_velocity = 0.5 * np.array([np.cos(angle), rng.uniform(-1, 1), np.sin(angle)])
        self.velocity = sampled_velocity if velocity is None else np.array(velocity, float)
        self.wave_vectors = rng.normal(0, 1.2, (2, 3, 3))

    def get_pose(self, time: int, view: str) -> np.ndarray:
        pose = np.eye(4)
        pose[:3, :3] = INITIAL_ROTATION @ cv2.Rodrigues(time * self.angular_velocity)[0]
        pose[:3, 3] = time * self.camera_velocity + (view == "right") * pose[:3, 0]
        return pose

    def render_frame(self, time: int, view: str) -> RenderedFrame:
        (width, height), pose = self.size, self.get_pose(time, view)
        y, x = np.indices((height, width))
        camera_rays = np.dstack(
            [x + 0.5 - width / 2, height / 2 - y - 0.5, np.full(x.shape, -self.focal_length)]
        )
        origin, rays = pose[:3, 3], camera_rays / self.focal_length @ pose[:3, :3].T
        depth, object_ids = (WALL_Y - origin[1]) / rays[..., 1], np.full(x.shape, WALL_ID)
        for object_id, start in self.ball_centers.items():
            center_offset = start + (object_id == MOVING_BALL_ID) * time * self.velocity - origin
            a, b = (rays**2).sum(2), rays @ center_offset
            discriminant = b**2 - a * (center_offset @ center_offset - BALL_RADIUS**2)
            hit_depth = np.where(discriminant > 0, (b - np.sqrt(np.abs(discriminant))) / a, np.inf)
            object_ids[hit_depth < depth] = object_id
            depth = np.minimum(depth, hit_depth)
        points, displacement = (
            origin + depth[..., None] * rays,
            (object_ids == MOVING_BALL_ID)[..., None] * self.velocity,
        )
        shade = sum(
            np.sin((points - time * displacement) @ wave_vectors) for wave_vectors in self.wave_vectors
        )
        image = (np.where(object_ids == WALL_ID, 90, 160)[..., None] + 40 * shade).astype(np.uint8)
        next_pose = self.get_pose(time + 1, view)
        right, up, back = np.moveaxis((points + displacement - next_pose[:3, 3]) @ next_pose[:3, :3], 2, 0)
        next_positions = (
            np.dstack(
                [width / 2 - self.focal_length * right / back, height / 2 + self.focal_length * up / back]
            )
            - 0.5
        )
        disparity = self.focal_length / depth
        return RenderedFrame(
            image,
            object_ids,
            disparity,
            -self.focal_length / back - disparity,
            next_positions - np.dstack([x, y]),
        )


def write_flying_things(
    root: Path,
    scenes: tuple[str, ...] = ("TRAIN/A/0000", "TEST/A/0000", "TEST/C/0149"),
    *,
    frame_count: int = 4,
    size: tuple[int, int] = (96, 54),
    views: tuple[str, ...] = ("left", "right"),
    frames_directory: str = "frames_finalpass",
) -> Path:
    """StereoScene `i` is `StereoScene(i, size)`. The real dataset has 10 frames of 960×540."""
    for seed, name in enumerate(scenes):
        scene, lines = StereoScene(seed, size), []
        for time in range(frame_count):
            lines.append(f"Frame {FIRST_FRAME_NUMBER + time}")
            for view in ("left", "right"):
                lines.append(
                    " ".join([view[0].upper(), *(f"{v:.12g}" for v in scene.get_pose(time, view).flat)])
                )
            lines.append("")
            for view in views:
                _write_frame(
                    root,
                    frames_directory,
                    name,
                    view,
                    f"{FIRST_FRAME_NUMBER + time:04d}",
                    scene.render_frame(time, view),
                )
        (root / "camera_data" / name).mkdir(parents=True, exist_ok=True)
        (root / "camera_data" / name / "camera_data.txt").write_text("\n".join(lines) + "\n")
    return root


def _write_frame(
    root: Path, frames_directory: str, scene: str, view: str, number: str, frame: RenderedFrame
) -> None:
    suffix = "webp" if frames_directory.endswith("_webp") else "png"
    write_image_directory(root / frames_directory / scene / view, [frame.image], [f"{number}.{suffix}"])
    flow = f"optical_flow/{scene}/into_future/{view}/OpticalFlowIntoFuture_{number}_{view[0].upper()}.pfm"
    write_pfm(root / flow, np.dstack([frame.flow, np.zeros_like(frame.disparity_change)]))
    write_pfm(root / f"disparity/{scene}/{view}/{number}.pfm", frame.disparity)
    write_pfm(root / f"disparity_change/{scene}/into_future/{view}/{number}.pfm", frame.disparity_change)
    write_pfm(root / f"object_index/{scene}/{view}/{number}.pfm", frame.object_ids)


def write_pfm(path: Path, values: np.ndarray) -> None:
    """Use OpenCV as an independent writer. It expects the channels in reverse order."""
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(path, np.atleast_3d(values)[..., ::-1].astype(np.float32))
