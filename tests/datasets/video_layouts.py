"""Minimal copies of the partly annotated datasets. In each sequence, a white 12×12 square crosses 64×48."""

from pathlib import Path

import cv2
import numpy as np

from tests.clips import make_moving_square, write_image_directory

SNIPPETS = {"ILSVRC2015_train_00000000": (0, 2, 5), "ILSVRC2015_train_00133004": (3,)}


def make_square_masks(frame_count: int) -> np.ndarray:
    """Return the (frame_count, 48, 64) bool masks of the square."""
    return np.array([image[..., 0] == 255 for image in make_moving_square(frame_count)])


def write_fusionseg(
    root: Path, snippets: dict[str, tuple[int, ...]] = SNIPPETS, separator: str = "_"
) -> Path:
    """Each snippet has six frames, and masks with values 0 and 1 for the listed frame numbers."""
    for archive_index, (name, frame_numbers) in enumerate(snippets.items()):
        directory = root / f"ILSVRC2015/Data/VID/train/ILSVRC2015_VID_train_{archive_index:04d}/{name}"
        write_image_directory(directory, make_moving_square(6), [f"{number:06d}.JPEG" for number in range(6)])
        for number in frame_numbers:
            path = root / f"ground_truth/{name}{separator}{number:06d}_gt.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(path, make_square_masks(6)[number].astype(np.uint8))
    return root


def write_segtrack(root: Path) -> Path:
    """`girl` has one object and BMP frames without zero padding. `cheetah` has two objects."""
    names = [f"{number}.bmp" for number in range(8, 12)]
    write_image_directory(root / "JPEGImages/girl", make_moving_square(4), names)
    _write_masks(root / "GroundTruth/girl", make_square_masks(4), names)
    stems = [f"chasedeer_frame_{number:04d}" for number in range(1, 4)]
    write_image_directory(
        root / "JPEGImages/cheetah", make_moving_square(3), [f"{stem}.bmp" for stem in stems]
    )
    is_upper_row = np.arange(48)[:, None] < 18
    masks = make_square_masks(3)
    _write_masks(root / "GroundTruth/cheetah/1", masks & is_upper_row, [f"{stem}.bmp" for stem in stems])
    _write_masks(root / "GroundTruth/cheetah/2", masks & ~is_upper_row, [f"{stem}.png" for stem in stems])
    return root


def write_fbms(root: Path, split_directory: str = "Testset") -> Path:
    """`tennis` has PGM labels and starts at frame 454. `cats01` has PPM labels and a second object."""
    region_ids = make_square_masks(5).astype(int)
    stems = [f"tennis{454 + index}" for index in range(5)]
    _write_fbms_sequence(
        root / split_directory / "tennis", stems, {index: region_ids[index] for index in (0, 4)}
    )
    region_ids[:, 40:] = 2
    stems = [f"cats01_{index + 1:04d}" for index in range(5)]
    labels = {index: region_ids[index] for index in (0, 1, 3)}
    _write_fbms_sequence(root / split_directory / "cats01", stems, labels, np.ones((48, 64)))
    return root


def _write_masks(directory: Path, masks: np.ndarray, names: list[str]) -> None:
    write_image_directory(directory, np.stack([255 * masks.astype(np.uint8)] * 3, axis=3), names)


def _write_fbms_sequence(
    directory: Path, stems: list[str], labels: dict[int, np.ndarray], weights: np.ndarray | None = None
) -> None:
    """`labels` has region ids by frame index. With `weights`, they are written as PPM files."""
    write_image_directory(directory, make_moving_square(len(stems)), [f"{stem}.jpg" for stem in stems])
    frame_list = [f"{len(stems)} 1", *(f"{stem}.ppm" for stem in stems)]
    (directory / f"{directory.name}.bmf").write_text("\n".join(frame_list) + "\n")
    region_count = max(region_ids.max() for region_ids in labels.values()) + 1
    all_values = [0, 255, 100, 50] if weights is None else [0xFFFFFF, 0xFF0000, 0x0000FF, 0]
    region_values = np.array(all_values[:region_count])
    lines = ["Ground truth definition file; do not change!", "", "Total number of regions:", region_count]
    for region_id, value in enumerate(region_values):
        lines += [f"Scale of region {region_id}:", value]
    penalty_rows = [" ".join(map(str, row)) for row in 1 - np.eye(region_count)]
    lines += ["", "Confusion penality matrix:", *penalty_rows, ""]
    lines += ["Total number of frames in this shot:", len(stems)]
    lines += ["Total number of labeled frames for this shot:", len(labels)]
    label_directory = directory / "GroundTruth"
    label_directory.mkdir()
    for index, region_ids in labels.items():
        stem, pixels = stems[index], region_values[region_ids]
        name = f"{stem}.pgm" if weights is None else f"{stem}_gt.ppm"
        lines += ["Frame number:", index, "File name:", name, "Input file name:", f"{stem}.ppm"]
        if weights is not None:
            cv2.imwrite(label_directory / f"{stem}_gt.pgm", (255 * weights).astype(np.uint8))
            pixels = np.dstack([pixels, pixels >> 8, pixels >> 16]) % 256
        cv2.imwrite(label_directory / name, pixels.astype(np.uint8))
    (label_directory / f"{directory.name}Def.dat").write_text("".join(f"{line}\n" for line in lines))
