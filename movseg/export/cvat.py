"""`cvat.zip`: the tracks in the archive layout that CVAT calls MOT 1.1."""

import io
from collections.abc import Generator
from contextlib import contextmanager
from tempfile import TemporaryFile
from zipfile import ZIP_DEFLATED, ZipFile

from movseg.categories import CATEGORIES
from movseg.export.base import ExportContext, FrameWriter
from movseg.tracking.base import TrackedFrame


@contextmanager
def open_cvat_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Write rows of `frame,track,x,y,w,h,not_ignored,class_id,visibility`.

    Frames and classes count from 1. Pixels count from 0, because CVAT applies no offset to them.
    """
    classifier = context.classifier
    class_names = classifier.class_names if classifier else CATEGORIES

    def write_frame(tracked_frame: TrackedFrame) -> None:
        for item in tracked_frame.objects:
            print(tracked_frame.frame.index + 1, item.id, *item.box, f"{item.visibility:.2f}", file=spool)

    def get_class_id(track_id: int) -> int:
        name = classifier.get_label(track_id) if classifier else context.tracks[track_id].category
        return class_names.index(name) + 1

    with context.output.create_file("cvat.zip") as path, TemporaryFile("w+", dir=path.parent) as spool:
        yield write_frame
        spool.seek(0)
        # Unlike `writestr`, `open` records a constant date, so equal tracks give an equal archive.
        with ZipFile(path, "w", ZIP_DEFLATED) as archive:
            with archive.open("gt/labels.txt", "w") as member:
                member.write("".join(f"{name}\n" for name in class_names).encode())
            with io.TextIOWrapper(archive.open("gt/gt.txt", "w"), "ascii", newline="") as file:
                for *values, visibility in map(str.split, spool):
                    print(*values, 1, get_class_id(int(values[1])), visibility, sep=",", file=file)
