"""Joins preview videos of consecutive frame ranges without encoding them again."""

import math
from collections.abc import Sequence
from pathlib import Path

import av

from movseg.errors import OutputError
from movseg.video.writer import MAX_STEP_SECONDS


def concatenate_videos(parts: Sequence[tuple[Path, float]], output_path: Path) -> None:
    """Copy the packets of MP4 files that have the same encoder settings and no B-frames into one MP4.

    Args:
        parts: Each file, in order, with the source time of its first frame in seconds.
        output_path: The file to write, whatever its suffix.

    Raises:
        OutputError: If reading or writing fails.
    """
    try:
        with av.open(f"file:{parts[0][0]}", format="mp4") as first_part:
            template = first_part.streams.video[0]
            time_base = template.time_base
            assert time_base is not None
            origin_ticks = (template.start_time or 0) - parts[0][1] / time_base
            options = {"movie_timescale": str(time_base.denominator)}
            with av.open(f"file:{output_path}", "w", format="mp4", container_options=options) as output:
                stream = output.add_stream_from_template(template)
                stream.time_base = time_base
                latest_ticks = math.inf
                for path, start_seconds in parts:
                    start_ticks = round(min(origin_ticks + start_seconds / time_base, latest_ticks))
                    last_ticks = _copy_packets(path, start_ticks, output, stream)
                    latest_ticks = last_ticks + MAX_STEP_SECONDS / float(time_base)
    except av.FFmpegError as error:
        raise OutputError(str(error.strerror), path=output_path) from error


def _copy_packets(
    path: Path, start_ticks: int, output: av.container.OutputContainer, stream: av.VideoStream
) -> int:
    """Append a file, shifted to start at `start_ticks`, and return its last timestamp."""
    last_ticks = start_ticks
    with av.open(f"file:{path}", format="mp4") as part:
        offset_ticks = None
        for packet in part.demux(video=0):
            if packet.pts is None:
                continue
            if offset_ticks is None:
                offset_ticks = start_ticks - packet.pts
            last_ticks = packet.pts + offset_ticks
            packet.pts = packet.dts = last_ticks
            packet.stream = stream
            output.mux(packet)
    return last_ticks
