"""The capture time and the page count of an image that Pillow has opened."""

import re
from contextlib import suppress
from datetime import datetime

from PIL import ExifTags, Image, ImageSequence

_EXIF_DATE_PATTERN = re.compile(r"(\d{4})\D(\d\d)\D(\d\d)\D(\d\d:\d\d:\d\d)")
_EXIF_OFFSET_PATTERN = re.compile(r"[+-]\d\d:\d\d")
_EXIF_TIME_TAGS = (
    (ExifTags.Base.DateTimeOriginal, ExifTags.Base.SubsecTimeOriginal, ExifTags.Base.OffsetTimeOriginal),
    (ExifTags.Base.DateTimeDigitized, ExifTags.Base.SubsecTimeDigitized, ExifTags.Base.OffsetTimeDigitized),
)
_MPO_ENTRIES_TAG = 0xB002


def count_pages(image: Image.Image) -> int:
    """Count the pages, views or animation frames, without thumbnails."""
    if image.format == "MPO":  # Most further images in a JPEG are previews, depth maps and gain maps.
        entries = getattr(image, "mpinfo", {}).get(_MPO_ENTRIES_TAG, [])
        return max(1, sum(entry["Attribute"]["MPType"].startswith("Multi-Frame") for entry in entries))
    if image.format != "TIFF":
        return int(getattr(image, "n_frames", 1))
    page_count = 0
    with suppress(Exception):  # A corrupt later page does not affect the first.
        for page in ImageSequence.Iterator(image):
            is_thumbnail = page.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1
            page_count += not is_thumbnail
    return max(1, page_count)


def parse_capture_time(exif: Image.Exif) -> datetime | None:
    """Return the time of capture. `DateTime` is not a fallback: editors set it to the time of saving."""
    tags = {
        key: str(value).strip("\0 ")
        for key, value in exif.get_ifd(ExifTags.IFD.Exif).items()
        if isinstance(value, str)
    }
    for date_tag, subsecond_tag, offset_tag in _EXIF_TIME_TAGS:
        if match := _EXIF_DATE_PATTERN.match(tags.get(date_tag, "")):
            subseconds = tags.get(subsecond_tag, "")
            offset = tags.get(offset_tag, "")
            text = "{}-{}-{}T{}".format(*match.groups())
            text += f".{subseconds}" if subseconds.isdecimal() else ""
            text += offset if _EXIF_OFFSET_PATTERN.fullmatch(offset) else ""
            with suppress(ValueError):
                return datetime.fromisoformat(text)
    return None
