"""`coco.json`: one image per frame, and one annotation with an RLE mask per tracked object."""

import json
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from itertools import count
from tempfile import TemporaryFile
from typing import IO, Any

import cv2
import numpy as np

from movseg.export.base import ExportContext, FrameWriter
from movseg.image.listing import list_image_files
from movseg.tracking.base import TrackedFrame
from movseg.tracking.blobs import Blob
from movseg.video.base import Source
from movseg.video.images import ImageSequence

METADATA = {"info": {"description": "Labelled by movseg"}, "licenses": []}
DEFAULT_CATEGORY = "moving"

RLE_ASCII_OFFSET = 48
RLE_CONTINUATION_BIT = 32
RLE_MAX_VARINT_LENGTH = 7


@contextmanager
def open_coco_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Write `coco.json`. Records are spooled to disk, so memory does not grow with the video."""
    classifier = context.classifier
    category_names = classifier.class_names if classifier else (DEFAULT_CATEGORY,)
    category_ids = {name: category_id for category_id, name in enumerate(category_names, 1)}
    get_image_filename = _make_filename_lookup(context.source)
    width, height = context.source.size
    annotation_ids = count(1)

    def write_frame(tracked_frame: TrackedFrame) -> None:
        image_id = tracked_frame.frame.index + 1
        filename = get_image_filename(tracked_frame.frame.name)
        image = {"id": image_id, "file_name": filename, "width": width, "height": height}
        image_spool.write(json.dumps(image) + "\n")
        for tracked_object in tracked_frame.objects:
            blob = tracked_object.blob
            annotation = {
                "id": next(annotation_ids),
                "image_id": image_id,
                "category_id": None,  # A track's label can change until its last frame.
                "track_id": tracked_object.id,
                "bbox": blob.box_xywh,
                "area": blob.area,
                "iscrowd": 0,
                # CVAT reads tracks only from here, and only if `keyframe` is present.
                "attributes": {"track_id": tracked_object.id, "keyframe": True},
                "segmentation": {"size": [height, width], "counts": encode_rle(blob, (width, height))},
            }
            annotation_spool.write(json.dumps(annotation) + "\n")

    def assign_category(annotation: dict[str, Any]) -> dict[str, Any]:
        track = context.tracks[annotation["track_id"]]
        annotation["attributes"] |= {"category": track.category, "confidence": round(track.confidence, 3)}
        name = classifier.get_label(track.id) if classifier else DEFAULT_CATEGORY
        return annotation | {"category_id": category_ids[name]}

    with (
        context.output.create_file("coco.json") as path,
        TemporaryFile("w+", dir=path.parent) as image_spool,
        TemporaryFile("w+", dir=path.parent) as annotation_spool,
    ):
        yield write_frame
        categories = [{"id": category_id, "name": name} for name, category_id in category_ids.items()]
        with path.open("w") as file:
            file.write(json.dumps({**METADATA, "categories": categories}).removesuffix("}"))
            _write_array_member(file, "images", _read_spool(image_spool))
            _write_array_member(file, "annotations", map(assign_category, _read_spool(annotation_spool)))
            file.write("}\n")


def _make_filename_lookup(source: Source) -> Callable[[str], str]:
    """Return a function from a frame's name to its image's file name, or to `<name>.jpg` for a video."""
    if not isinstance(source, ImageSequence):
        return lambda frame_name: f"{frame_name}.jpg"
    if not source.path.is_dir():
        return lambda _: source.path.name
    return {path.stem: path.name for path in list_image_files(source.path)}.__getitem__


def _read_spool(spool: IO[str]) -> Iterable[dict[str, Any]]:
    spool.seek(0)
    return map(json.loads, spool)


def _write_array_member(file: IO[str], key: str, records: Iterable[dict[str, Any]]) -> None:
    """Append a member to an open JSON object, with one record per line."""
    file.write(f", {json.dumps(key)}: [")
    for index, record in enumerate(records):
        file.write(f"{',' if index else ''}\n{json.dumps(record)}")
    file.write("\n]")


def encode_rle(blob: Blob, frame_size: tuple[int, int]) -> str:
    """Return COCO's compressed run-length encoding of `blob` in a frame of (width, height)."""
    return _compress_run_lengths(_compute_run_lengths(blob, *frame_size))


def _compute_run_lengths(blob: Blob, width: int, height: int) -> np.ndarray:
    """Return the run lengths in column-major order, starting with background."""
    columns = np.zeros((blob.mask.shape[1], height), np.uint8)
    columns[:, blob.slices[0]] = cv2.transpose(blob.mask.view(np.uint8))
    transitions = np.flatnonzero(np.diff(columns.view(bool).ravel(), prepend=False, append=False))
    run_lengths = np.diff(transitions + blob.x * height, prepend=0, append=width * height)
    return run_lengths if run_lengths[-1] else run_lengths[:-1]


def _compress_run_lengths(run_lengths: np.ndarray) -> str:
    """Encode signed varints of 5 bits per character. From index 3, a value is run[i] - run[i - 2]."""
    values = run_lengths.copy()
    values[3:] -= run_lengths[1:-2]
    remainders = values[:, None] >> 5 * np.arange(RLE_MAX_VARINT_LENGTH)
    has_more = (remainders < -16) | (remainders >= 16)
    is_written = np.column_stack([np.ones(len(values), bool), has_more[:, :-1]])
    codes = RLE_ASCII_OFFSET + RLE_CONTINUATION_BIT * has_more + remainders % 32
    return codes[is_written].astype(np.uint8).tobytes().decode()
