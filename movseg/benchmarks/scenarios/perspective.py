"""Scenes of textured planes under a pinhole camera, whose parallax no homography explains.

World coordinates are in meters, with x right, y down and z forward. The ground is the plane y = 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from movseg.benchmarks.scenarios.assets import SPRITE_PADDING, AssetSampler
from movseg.benchmarks.scenarios.rendering import (
    CANVAS_SIZE,
    DEFAULT_SENSOR,
    STATIC_OBJECT_LABEL,
    LabeledFrame,
    SyntheticClip,
    composite_sprite,
    make_clip,
)

FOCAL_LENGTH_PIXELS = 700
CAMERA_HEIGHT = 1.5
CAMERA_PITCH_DEGREES = 8
GROUND_METERS_PER_TEXEL, WALL_METERS_PER_TEXEL = 0.02, 0.025
MINIFICATION_BLUR_SIGMA = 4
"""In texels. A blurred texture replaces the sharp one where a pixel covers up to twice this many texels."""
X_AXIS, Y_AXIS, Z_AXIS = np.eye(3)


@dataclass(frozen=True)
class Plane:
    texture: np.ndarray
    """(H, W, 3) uint8 RGB for an infinite plane with a mirrored tiling, or (H, W, 4) RGBA for a sprite."""
    get_center: Callable[[float], np.ndarray]
    """Maps a time to the world position of the texture's center."""
    column_step: np.ndarray
    """World vector from one texture column to the next."""
    row_step: np.ndarray
    label: int = 0

    @cached_property
    def blurred_texture(self) -> np.ndarray:
        return cv2.GaussianBlur(self.texture, (0, 0), MINIFICATION_BLUR_SIGMA)


@dataclass(frozen=True)
class PerspectiveScene:
    surfaces: Sequence[Plane]
    """Infinite planes that enclose the camera's view."""
    sprites: Sequence[Plane]
    """Ordered back to front, and in front of all surfaces."""
    get_camera_pose: Callable[[float], tuple[np.ndarray, float]]
    """Maps a time to the camera's position and its yaw in degrees, positive toward +x."""

    def render_frame(self, time: float, size: tuple[int, int]) -> LabeledFrame:
        image = np.zeros((size[1], size[0], 3), np.uint8)
        labels = np.zeros(image.shape[:2], np.int8)
        nearest_inverse_depth = np.zeros(image.shape[:2], np.float32)
        for surface in self.surfaces:
            columns, rows, inverse_depth = self._intersect_rays(surface, time, size)
            is_nearest = inverse_depth > nearest_inverse_depth
            cv2.copyTo(_sample_surface(surface, columns, rows), is_nearest.view(np.uint8), image)
            nearest_inverse_depth = np.maximum(nearest_inverse_depth, inverse_depth)
        for sprite in self.sprites:
            columns, rows, _ = self._intersect_rays(sprite, time, size)
            warped = cv2.remap(
                sprite.texture, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            )
            composite_sprite(warped, sprite.label, image, labels)
        return DEFAULT_SENSOR.capture_image(image, time), labels

    def _intersect_rays(self, plane: Plane, time: float, size: tuple[int, int]) -> tuple[np.ndarray, ...]:
        """Return each pixel's texture column, texture row and inverse depth, as (H, W) float32 arrays."""
        position, yaw_degrees = self.get_camera_pose(time)
        pitch_rotation = cv2.Rodrigues(np.radians(CAMERA_PITCH_DEGREES) * X_AXIS)[0]
        yaw_rotation = cv2.Rodrigues(np.radians(-yaw_degrees) * Y_AXIS)[0]
        basis = np.column_stack([plane.column_step, plane.row_step, plane.get_center(time) - position])
        ray_to_texture = np.linalg.inv(pitch_rotation @ yaw_rotation @ basis).astype(np.float32)
        x, y = (
            (np.arange(length, dtype=np.float32) - (length - 1) / 2) / FOCAL_LENGTH_PIXELS for length in size
        )
        columns, rows, inverse_depth = (a * x + (b * y + c)[:, None] for a, b, c in ray_to_texture)
        depth = 1 / np.maximum(inverse_depth, np.float32(1e-2))  # Rays that miss the plane end at 100 m.
        height, width = plane.texture.shape[:2]
        return columns * depth + (width - 1) / 2, rows * depth + (height - 1) / 2, inverse_depth


def build_orbit_clip(assets: AssetSampler) -> SyntheticClip[PerspectiveScene]:
    """The camera circles a static object in a room."""
    degrees_per_second = assets.sample_signed_uniform(12, 40)
    return make_clip(_sample_room(assets, lambda time: (degrees_per_second * (time - 0.3), 4)), 16)


def build_photo_set_clip(assets: AssetSampler) -> SyntheticClip[PerspectiveScene]:
    """Six photographs of a static room, from unordered viewpoints."""
    angles = assets.rng.permutation(np.linspace(-45, 45, 6))
    distances = assets.rng.uniform(3, 5, len(angles))
    scene = _sample_room(assets, lambda time: (angles[round(time)], distances[round(time)]))
    return make_clip(scene, len(angles), frame_rate=1)


def build_driving_clip(assets: AssetSampler) -> SyntheticClip[PerspectiveScene]:
    """The camera drives along a street, behind one object at its own speed and one that is faster."""
    speed = assets.rng.uniform(6, 12)
    lane_x = assets.sample_signed_uniform(2.5, 3.5)
    road, walls = assets.sample_background(CANVAS_SIZE), assets.sample_background(CANVAS_SIZE)
    surfaces = _make_surfaces(road, walls, half_width=7, far_distance=45)
    faster = _sample_standing_sprite(
        assets, road, 1.9, lambda time: (lane_x, 11 + (speed + 3) * time), label=2
    )
    leading = _sample_standing_sprite(assets, road, 1.9, lambda time: (0, 9 + speed * time), label=1)
    scene = PerspectiveScene(
        surfaces, [faster, leading], lambda time: (np.array([0, -CAMERA_HEIGHT, speed * time]), 0)
    )
    return make_clip(scene, 24)


def _sample_room(
    assets: AssetSampler, get_viewpoint: Callable[[float], tuple[float, float]]
) -> PerspectiveScene:
    """`get_viewpoint` maps a time to the camera's angle in degrees around the origin, and its distance."""

    def get_camera_pose(time: float) -> tuple[np.ndarray, float]:
        degrees, distance = get_viewpoint(time)
        angle = np.radians(degrees)
        return np.array([-distance * np.sin(angle), -CAMERA_HEIGHT, -distance * np.cos(angle)]), degrees

    floor, walls = assets.sample_background(CANVAS_SIZE), assets.sample_background(CANVAS_SIZE)
    far_x = assets.sample_signed_uniform(1.8, 2.6)
    sprites = [
        _sample_standing_sprite(assets, floor, 1.1, lambda time: (far_x, 2.5), STATIC_OBJECT_LABEL),
        _sample_standing_sprite(assets, floor, 1.3, lambda time: (0, 0), STATIC_OBJECT_LABEL),
    ]
    return PerspectiveScene(
        _make_surfaces(floor, walls, half_width=8, far_distance=9), sprites, get_camera_pose
    )


def _make_surfaces(
    ground: np.ndarray, walls: np.ndarray, half_width: float, far_distance: float
) -> list[Plane]:
    def make_wall(x: float, z: float, direction: np.ndarray, meters_per_texel: float) -> Plane:
        center = np.array([x, -len(walls) * meters_per_texel / 2, z])
        return Plane(walls, lambda time: center, meters_per_texel * direction, meters_per_texel * Y_AXIS)

    return [
        Plane(
            ground,
            lambda time: np.zeros(3),
            GROUND_METERS_PER_TEXEL * X_AXIS,
            -GROUND_METERS_PER_TEXEL * Z_AXIS,
        ),
        make_wall(-half_width, 0, Z_AXIS, WALL_METERS_PER_TEXEL),
        make_wall(half_width, 0, -Z_AXIS, WALL_METERS_PER_TEXEL),
        make_wall(0, far_distance, X_AXIS, max(WALL_METERS_PER_TEXEL, far_distance / FOCAL_LENGTH_PIXELS)),
    ]


def _sample_standing_sprite(
    assets: AssetSampler,
    ground: np.ndarray,
    size_meters: float,
    get_position: Callable[[float], tuple[float, float]],
    label: int,
) -> Plane:
    """Return an upright sprite whose lower edge is on the ground at `get_position(time)`, which is (x, z)."""
    size_texels = 200
    texture = assets.sample_sprite(size_texels, ground, 0, 0)
    meters_per_texel = size_meters / size_texels
    center_y = -(len(texture) / 2 - SPRITE_PADDING) * meters_per_texel

    def get_center(time: float) -> np.ndarray:
        x, z = get_position(time)
        return np.array([x, center_y, z])

    return Plane(texture, get_center, meters_per_texel * X_AXIS, meters_per_texel * Y_AXIS, label)


def _sample_surface(surface: Plane, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Sample the texture, and blend in its blurred version where it is minified, to limit aliasing."""
    height, width = surface.texture.shape[:2]
    footprint = np.maximum(np.abs(np.gradient(columns, axis=1)), np.abs(np.gradient(rows, axis=0)))
    blur_weight = ((footprint - 1) / MINIFICATION_BLUR_SIGMA).clip(0, 1)
    columns, rows = columns % (2 * width), rows % (2 * height)
    sharp, blurred = (
        cv2.remap(texture, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        for texture in (surface.texture, surface.blurred_texture)
    )
    return cv2.blendLinear(blurred, sharp, blur_weight, 1 - blur_weight)
