"""Finds the shot around a frame, and reads it in either direction."""

from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import pairwise, takewhile

from movseg.networks.feature_extractor import compute_patch_grid
from movseg.segmentation.deduplication import FrameGroup
from movseg.segmentation.flow_estimation import estimate_bidirectional_flow
from movseg.segmentation.preprocessing import FramePyramid
from movseg.segmentation.settings import PRESETS
from movseg.video.frame import Frame
from movseg.video.frame_range import FrameRangeReader

REVERSE_BLOCK_FRAME_COUNT = 32
"""Reading backward decodes and buffers this many frames at a time: at most 90 MB."""


def iter_frames(reader: FrameRangeReader, indices: range) -> Generator[Frame]:
    """Yield the frames with `indices`, whose step is 1 or -1."""
    if indices and indices.step > 0:
        with closing(reader.frames(indices.start)) as frames:
            yield from takewhile(lambda frame: frame.index < indices.stop, frames)
        return
    for offset in range(0, len(indices), REVERSE_BLOCK_FRAME_COUNT):
        block_indices = indices[offset : offset + REVERSE_BLOCK_FRAME_COUNT]
        yield from reversed(list(iter_frames(reader, block_indices[::-1])))


def find_shot(reader: FrameRangeReader, frame_index: int) -> range:
    """Return the indices of the frames of `reader` that are in the same shot as `frame_index`.

    As in `split_at_shot_boundary`, a shot starts at a discontinuity that does not directly follow another.
    """
    start_index = reader.first_frame.index
    with closing(iter_frames(reader, range(frame_index, start_index - 1, -1))) as frames:
        flags = _iter_discontinuities(frames)
        _, is_discontinuous = next(flags, (start_index, False))
        follows_discontinuity = is_discontinuous
        for index, was_discontinuous in flags:
            if is_discontinuous and not was_discontinuous:
                start_index = index + 1
                break
            is_discontinuous = was_discontinuous
        else:
            start_index += is_discontinuous

    last_index = frame_index
    with closing(reader.frames(frame_index)) as frames:
        for index, is_discontinuous in _iter_discontinuities(frames):
            if is_discontinuous and not follows_discontinuity:
                break
            last_index, follows_discontinuity = index, is_discontinuous
    return range(start_index, last_index + 1)


def _iter_discontinuities(frames: Iterable[Frame]) -> Generator[tuple[int, bool]]:
    """For each pair of adjacent `frames`, yield the higher index and whether the flow between them fails."""
    preset = PRESETS["default"]

    def build_group(frame: Frame) -> FrameGroup:
        grid_size = compute_patch_grid(frame.size, preset.patch_count)
        return FrameGroup([frame], FramePyramid.from_image(frame.image, grid_size))

    for pair in pairwise(map(build_group, frames)):
        earlier, later = sorted(pair, key=lambda group: group.frames[0].index)
        estimate_bidirectional_flow(None, (earlier, later), preset.flow_patch_stride)
        yield later.frames[0].index, later.follows_discontinuity
