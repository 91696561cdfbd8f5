"""Converting a decoded frame to the upright RGB image that a player displays."""

from collections import deque
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple, Self, TypeVar

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorPrimaries, ColorTrc

from movseg.image.transforms import composite_on_black, resize_image
from movseg.video.color import HDR_TRANSFERS, WIDE_GAMUT_PRIMARIES, convert_to_bt709

T = TypeVar("T")

# Values of FFmpeg's AVColorSpace, which PyAV does not name.
_RGB, _BT709, _FCC, _BT470BG, _BT601, _SMPTE240M, _BT2020 = 0, 1, 4, 5, 6, 7, 9
_SUPPORTED_MATRICES = (_BT709, _FCC, _BT470BG, _BT601, _SMPTE240M, _BT2020)
_PLANAR_8_BIT_FORMATS = ("yuv420p", "yuv422p", "yuv444p", "yuvj420p", "yuvj422p", "yuvj444p", "gray")
_MIN_HD_SIDE_LENGTH = 1280
_MIN_DEINTERLACE_SIDE_LENGTH = 8


@dataclass(frozen=True, slots=True)
class Orientation:
    """The transform that makes a frame upright: a transposition, then flips."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Self:
        """Read the frame's display matrix, rounded to a multiple of 90 degrees."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        # A stored (x, y) is displayed at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(transpose=True, flip_x=c < 0, flip_y=b < 0)
        return cls(flip_x=a < 0, flip_y=d < 0)

    def transform_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[::-1] if self.transpose else size


class _FrameLayout(NamedTuple):
    """The properties of a frame for which a filter graph is configured."""

    width: int
    height: int
    pixel_format: str
    colorspace: int
    color_range: int


def get_display_size(frame: av.VideoFrame, stream: av.VideoStream) -> tuple[int, int]:
    """Return the frame's (width, height), upright and with square pixels."""
    # In a stream that is joined midway, only the decoder has seen the ratio.
    sample_aspect_ratio = stream.sample_aspect_ratio or stream.cctx.sample_aspect_ratio or 1
    width = max(1, round(frame.width * sample_aspect_ratio))
    return Orientation.from_frame(frame).transform_size((width, frame.height))


class RgbConverter:
    """Scales and converts frames in one pass, rebuilding the filter graph when their format changes."""

    def __init__(self, size: tuple[int, int], high_bit_depth: bool = False) -> None:
        self._size = size
        self._dtype = np.dtype(np.uint16 if high_bit_depth else np.uint8)
        self._graph_key: object = None
        self._graph = Graph()

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return (H, W, 3) BT.709 RGB, upright and composited on black, as uint8 or uint16."""
        transfer, primaries = frame.color_trc, frame.color_primaries
        needs_mapping = transfer in HDR_TRANSFERS or primaries in WIDE_GAMUT_PRIMARIES
        is_16_bit = needs_mapping or self._dtype == np.uint16
        orientation = Orientation.from_frame(frame)
        with _normalize_color_metadata(frame):
            graph_key = _get_layout(frame), orientation, is_16_bit
            if graph_key != self._graph_key:
                self._graph_key = graph_key
                self._graph = _build_graph(frame, self._list_filters(frame, orientation, is_16_bit))
            self._graph.vpush(frame)
        image = self._graph.vpull().to_ndarray()
        if image.shape[2] == 4:
            image = composite_on_black(image)
        elif not needs_mapping:
            image = image.copy()  # Removes row padding, and shares no memory with the decoder.
        return convert_to_bt709(image, transfer, primaries, self._dtype) if needs_mapping else image

    def _list_filters(self, frame: av.VideoFrame, orientation: Orientation, is_16_bit: bool) -> list[str]:
        width, height = orientation.transform_size(self._size)
        has_alpha = frame.format.has_palette or any(
            component.is_alpha for component in frame.format.components
        )
        if is_16_bit:
            pixel_format = "rgba64le" if has_alpha else "rgb48le"
        else:
            pixel_format = "rgba" if has_alpha else "rgb24"
        filters = [f"scale={width}:{height}:flags=area:threads=1", f"format={pixel_format}"]
        if orientation.transpose:
            filters.append("transpose=cclock_flip")
        if orientation.flip_x:
            filters.append("hflip")
        if orientation.flip_y:
            filters.append("vflip")
        return filters


def make_gray_thumbnail(frame: av.VideoFrame, size: tuple[int, int]) -> np.ndarray:
    """Return the upright luma at (width, height) `size`, as (H, W) uint8, without converting colors."""
    orientation = Orientation.from_frame(frame)
    if frame.format.name not in _PLANAR_8_BIT_FORMATS:
        with _normalize_color_metadata(frame):
            frame = frame.reformat(*orientation.transform_size(size), "gray", interpolation="AREA", threads=1)
    luma = np.asarray(frame.planes[0]).reshape(frame.height, -1)[:, : frame.width]
    thumbnail = resize_image(luma, orientation.transform_size(size))
    if orientation.transpose:
        thumbnail = thumbnail.T
    return np.ascontiguousarray(
        thumbnail[:: -1 if orientation.flip_y else 1, :: -1 if orientation.flip_x else 1]
    )


def deinterlace_frames(frames: Iterable[tuple[av.VideoFrame, T]]) -> Generator[tuple[av.VideoFrame, T]]:
    """Yield one progressive frame for each frame, with its metadata. It shows the time of the first field."""
    for _, run in groupby(frames, key=lambda item: _get_layout(item[0])):
        for item in run:
            frame = item[0]
            if frame.interlaced_frame and min(frame.width, frame.height) >= _MIN_DEINTERLACE_SIDE_LENGTH:
                yield from _apply_yadif(frame, chain([item], run))  # noqa: B031 (consumes the rest of the run)
            else:
                yield item


def _apply_yadif(
    template: av.VideoFrame, frames: Iterable[tuple[av.VideoFrame, T]]
) -> Generator[tuple[av.VideoFrame, T]]:
    graph = _build_graph(template, ["yadif=mode=send_frame:deint=interlaced"])
    pending_metadata: deque[T] = deque()
    for index, (frame, metadata) in enumerate(frames):
        frame.pts = index
        graph.vpush(frame)
        pending_metadata.append(metadata)
        if len(pending_metadata) > 1:  # The filter has a latency of one frame.
            yield graph.vpull(), pending_metadata.popleft()
    graph.vpush(None)
    yield graph.vpull(), pending_metadata.popleft()


def _get_layout(frame: av.VideoFrame) -> _FrameLayout:
    return _FrameLayout(frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range)


@contextmanager
def _normalize_color_metadata(frame: av.VideoFrame) -> Generator[None]:
    """Infer a missing matrix as players do. Hide the tags that the scaler does not need and may reject."""
    transfer, primaries = frame.color_trc, frame.color_primaries
    frame.color_trc = ColorTrc.UNSPECIFIED
    frame.color_primaries = ColorPrimaries.UNSPECIFIED
    if frame.format.is_rgb or frame.format.has_palette:
        frame.colorspace = _RGB
    elif frame.colorspace not in _SUPPORTED_MATRICES:
        is_hd = max(frame.width, frame.height) >= _MIN_HD_SIDE_LENGTH
        is_bt2020 = transfer in HDR_TRANSFERS or primaries == ColorPrimaries.BT2020
        frame.colorspace = _BT2020 if is_bt2020 else _BT709 if is_hd else _BT601
    try:
        yield
    finally:
        frame.color_trc, frame.color_primaries = transfer, primaries


def _build_graph(template: av.VideoFrame, filters: list[str]) -> Graph:
    layout = _get_layout(template)
    source = (
        f"buffer=video_size={layout.width}x{layout.height}:pix_fmt={layout.pixel_format}:time_base=1/1"
        f":colorspace={layout.colorspace}:range={layout.color_range}"
    )
    graph = Graph()
    graph.threads = 1
    nodes = [graph.add(*description.split("=", 1)) for description in [source, *filters, "buffersink"]]
    graph.link_nodes(*nodes).configure()
    return graph
