"""Minimal datasets in their publishers' directory layouts."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np

from tests.clips import make_moving_square, write_image_directory
from tests.scenes import draw_object, make_background

DEFAULT_SPLITS = {"val": {"camel": 6, "cows": 4}, "train": {"bear": 3}}
PNG_PALETTE, PNG_GRAY_ALPHA = 3, 4


def write_davis(root: Path, year: int = 2016, splits: dict[str, dict[str, int]] = DEFAULT_SPLITS) -> Path:
    """In each sequence, an annotated white 12×12 square crosses a 64×48 frame."""
    list_directory = root / "ImageSets" / ("480p" if year == 2016 else "2016")
    list_directory.mkdir(parents=True)
    for split, frame_counts in splits.items():
        lines = []
        for name, frame_count in frame_counts.items():
            images = make_moving_square(frame_count)
            stems = [f"{index:05d}" for index in range(frame_count)]
            frame_directory, mask_directory = f"JPEGImages/480p/{name}", f"Annotations/480p/{name}"
            write_image_directory(root / frame_directory, images, [f"{stem}.jpg" for stem in stems])
            (root / mask_directory).mkdir(parents=True)
            for stem, image in zip(stems, images, strict=True):
                labels = (image[..., 0] == 255).astype(np.uint8)
                mask_path = root / mask_directory / f"{stem}.png"
                if year == 2016:
                    cv2.imwrite(mask_path, 255 * labels)
                    lines.append(f"/{frame_directory}/{stem}.jpg /{mask_directory}/{stem}.png ")
                else:
                    labels[18:] *= 2
                    mask_path.write_bytes(encode_raw_png(labels, PNG_PALETTE))
            if year != 2016:
                lines.append(name)
        (list_directory / f"{split}.txt").write_text("\n".join(lines) + "\n")
    return root


def encode_raw_png(pixels: np.ndarray, color_type: int) -> bytes:
    """Encode the PNG color types that OpenCV cannot write."""
    height, width = pixels.shape[:2]
    chunks = {b"IHDR": struct.pack(">IIBBBBB", width, height, 8, color_type, 0, 0, 0)}
    if color_type == PNG_PALETTE:
        chunks[b"PLTE"] = bytes([0, 0, 0, 128, 0, 0, 0, 128, 0])
    chunks |= {b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)), b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))
        for chunk_type, data in chunks.items()
    )


def write_cdnet_video(directory: Path, frame_count: int = 6, temporal_roi: str = "3 6") -> Path:
    """A white 12×12 square crosses 64×48. The top three rows are labeled shadow, unknown and outside."""
    images = make_moving_square(frame_count)
    write_image_directory(
        directory / "input", images, [f"in{index + 1:06d}.jpg" for index in range(frame_count)]
    )
    (directory / "groundtruth").mkdir()
    for frame_number, image in enumerate(images, 1):
        labels = 255 * (image[..., 0] == 255).astype(np.uint8)
        labels[:3] = [[50], [170], [85]]
        cv2.imwrite(directory / f"groundtruth/gt{frame_number:06d}.png", labels)
    (directory / "temporalROI.txt").write_text(temporal_roi)
    return directory


def write_duts_te(root: Path) -> Path:
    """Three backgrounds without an object, and three with a high-contrast object."""
    for suffix in ("Image", "Mask"):
        (root / f"DUTS-TE-{suffix}").mkdir(parents=True)
    for seed, prefix in enumerate(["sun", "ILSVRC2012_test"] * 3):
        image, mask = make_background((400, 300), seed), np.zeros((300, 400), bool)
        if prefix != "sun":
            mask = draw_object(image, (200, 150), 60, seed)
            image[mask & (image[..., 0] > 150)] = (250, 210, 60)
        cv2.imwrite(root / f"DUTS-TE-Image/{prefix}_{seed}.jpg", image[..., ::-1])
        cv2.imwrite(root / f"DUTS-TE-Mask/{prefix}_{seed}.png", 255 * mask.astype(np.uint8))
    return root


def write_mot_sequence(directory: Path, frame_count: int = 8) -> Path:
    """A white 12×12 square with id 5 crosses 64×48, in the layout and the 10-column format of MOT15."""
    images = make_moving_square(frame_count)
    write_image_directory(
        directory / "img1", images, [f"{index + 1:06d}.jpg" for index in range(frame_count)]
    )
    boxes_xywh = [cv2.boundingRect((image[..., 0] == 255).astype(np.uint8)) for image in images]
    rows = [
        f"{frame_number},5,{x + 1},{y + 1},{width},{height},1,-4.2,7,0\n"
        for frame_number, (x, y, width, height) in enumerate(boxes_xywh, 1)
    ]
    (directory / "gt").mkdir()
    (directory / "gt/gt.txt").write_text("".join(rows))
    return directory
