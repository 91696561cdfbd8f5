"""Generators of small test clips."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np


def make_texture(size: tuple[int, int], seed: int = 0, *, grain: int = 8) -> np.ndarray:
    """Smooth random colors, with features of about `grain` pixels."""
    coarse = np.random.default_rng(seed).integers(30, 226, (size[1] // grain + 2, size[0] // grain + 2, 3))
    return cv2.resize(coarse.astype(np.uint8), size, interpolation=cv2.INTER_LINEAR)


def make_moving_square(frame_count: int = 8, size: tuple[int, int] = (64, 48)) -> list[np.ndarray]:
    """RGB images of a white square that crosses a static, dark texture from left to right."""
    width, height = size
    side, background = height // 4, make_texture(size) // 2
    images = [background.copy() for _ in range(frame_count)]
    for image, left in zip(images, np.linspace(0, width - side, frame_count).astype(int), strict=True):
        image[side : 2 * side, left : left + side] = 255
    return images


def write_clip(
    path: Path,
    images: Iterable[np.ndarray],
    *,
    frame_rate: Fraction | int = 25,
    codec: str = "libx264",
    pix_fmt: str | None = None,
    times_ms: Sequence[int] | None = None,
    rotation: int = 0,
    mirror: bool = False,
    metadata: dict[str, str] | None = None,
    options: dict[str, str] | None = None,
    muxer: str | None = None,
    muxer_options: dict[str, str] | None = None,
    **tags: object,
) -> Path:
    """Encode RGB or RGBA images, in the container that the suffix names.

    `rotation` (degrees counterclockwise) and `mirror` go in the metadata and leave the pixels alone.
    `tags` are set on the encoder: `colorspace`, `color_range`, `sample_aspect_ratio` and the like.
    """
    images = list(images)
    height, width = images[0].shape[:2]
    with av.open(f"file:{path}", "w", format=muxer, container_options=muxer_options) as container:
        container.metadata.update(metadata or {})
        defaults = {"preset": "ultrafast", "crf": "12"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate=frame_rate, options=defaults | (options or {}))
        stream.cctx.width, stream.cctx.height, stream.cctx.thread_count = width, height, 1
        stream.cctx.pix_fmt = pix_fmt or ("yuv444p" if width % 2 or height % 2 else "yuv420p")
        encoder = stream.cctx
        encoder.time_base = Fraction(1, 1000) if times_ms else 1 / Fraction(frame_rate)
        for name, value in tags.items():
            setattr(encoder, name, value)
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, format="rgba" if image.shape[2] == 4 else "rgb24")
            frame = frame.reformat(
                format=stream.cctx.pix_fmt,
                dst_colorspace=tags.get("colorspace"),
                dst_color_range=tags.get("color_range"),
                threads=1,
            )
            frame.pts, frame.time_base = times_ms[index] if times_ms else index, encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_image_directory(
    directory: Path, images: Iterable[np.ndarray], names: Iterable[str] | None = None
) -> Path:
    """Save RGB images as `00000.png`, ..., or under `names`, in the formats that their suffixes name."""
    images = list(images)
    directory.mkdir(parents=True, exist_ok=True)
    for image, name in zip(images, names or (f"{i:05d}.png" for i in range(len(images))), strict=True):
        data = cv2.imencode(Path(name).suffix.lower(), cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1]
        (directory / name).write_bytes(data.tobytes())
    return directory


def read_clip(path: Path) -> tuple[list[np.ndarray], list[float]]:
    """The RGB images of a video and their times in seconds, decoded without movseg."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(video=0))
    return [frame.to_ndarray(format="rgb24", threads=1) for frame in frames], [frame.time for frame in frames]


def write_streams(path: Path, streams: Sequence[dict], *, audio_seconds: float = 0) -> Path:
    """Mux several video streams, each `{"images", "codec", "pix_fmt", "disposition"}`, and silence."""
    with av.open(f"file:{path}", "w") as container:
        tracks = []
        for spec in streams:
            track = container.add_stream(spec.get("codec", "mpeg4"), rate=25)
            track.cctx.height, track.cctx.width = spec["images"][0].shape[:2]
            track.cctx.pix_fmt = spec.get("pix_fmt", "yuv420p")
            track.disposition = spec.get("disposition", 0)
            tracks.append((track, [av.VideoFrame.from_ndarray(image) for image in spec["images"]]))
        if audio_seconds:
            silence = np.zeros((1, round(8000 * audio_seconds)), np.float32)
            audio_frame = av.AudioFrame.from_ndarray(silence, format="fltp", layout="mono")
            audio_frame.sample_rate, audio_frame.pts = 8000, 0
            codec = "pcm_s16le" if path.suffix in (".wav", ".avi", ".mkv") else "aac"
            tracks.append((container.add_stream(codec, rate=8000, layout="mono"), [audio_frame]))
        for track, frames in tracks:
            for frame in [*frames, None]:
                container.mux(track.encode(frame))
    return path


def get_packet_byte_ranges(path: Path) -> list[tuple[int, int]]:
    """The (position, size) in bytes of each video packet, for tests that corrupt one."""
    with av.open(f"file:{path}") as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
