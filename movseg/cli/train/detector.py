"""`movseg train detector`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from movseg.cli import options
from movseg.cli.progress import show_progress_bar
from movseg.extras import require_extra
from movseg.training.detector.config import (
    DESCRIPTORS_BY_CHOICE,
    DescriptorChoice,
    DetectorTrainingConfig,
    SubvectorLength,
)


def run_detector_training(
    root: Annotated[Path, typer.Argument(metavar="ROOT", help="A dataset in PASCAL VOC's layout.")],
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Directory for the weights and a cache.")
    ],
    split: Annotated[str, typer.Option("--split", help="The list in ImageSets/Main.")] = "trainval",
    max_image_count: Annotated[
        int | None,
        typer.Option(
            "--pictures", min=1, metavar="N", help="Use only the first N images.", show_default="all"
        ),
    ] = None,
    descriptor_choice: Annotated[
        DescriptorChoice, typer.Option("--descriptors", help="Local descriptors. The paper uses sift+colour.")
    ] = "dinov2",
    pca_dimensions: Annotated[
        int, typer.Option("--dimensions", help="Descriptor length after PCA.")
    ] = DetectorTrainingConfig.pca_dimensions,
    gaussian_count: Annotated[
        int, typer.Option("--gaussians", min=1, help="Number of mixture components.")
    ] = DetectorTrainingConfig.gaussian_count,
    pyramid_size: Annotated[
        int, typer.Option("--side", min=1, max=8, help="Cells per side of the spatial pyramid's grid.")
    ] = DetectorTrainingConfig.pyramid_size,
    subvector_length: Annotated[
        SubvectorLength, typer.Option("--code-width", help="Dimensions per byte in product quantization.")
    ] = DetectorTrainingConfig.subvector_length,
    mining_round_count: Annotated[
        int, typer.Option("--rounds", min=0, help="Rounds of hard-negative mining.")
    ] = DetectorTrainingConfig.mining_round_count,
    overwrite: options.OverwriteOption = False,
    device: options.DeviceOption = "auto",
    backbone_directory: options.BackboneOption = None,
) -> None:
    """Train an object detector for the classes of a dataset.

    To resume an interrupted run, repeat the command.

    \b
    Examples:
      movseg train detector VOC2007 -o run
      movseg train detector VOC2007 -o paper --descriptors sift+colour --dimensions 64 --gaussians 16 --side 2
    """
    with options.translate_value_errors("--dimensions"):
        config = DetectorTrainingConfig(
            descriptors=DESCRIPTORS_BY_CHOICE[descriptor_choice],
            pca_dimensions=pca_dimensions,
            gaussian_count=gaussian_count,
            pyramid_size=pyramid_size,
            subvector_length=subvector_length,
            mining_round_count=mining_round_count,
        )
    require_extra("train", "train detector")
    from movseg.concurrency import limit_opencv_threads
    from movseg.datasets.voc import load_voc_split

    samples = load_voc_split(root, split, max_image_count)
    # Imported after the dataset is validated, because torch and scikit-learn take seconds to load.
    from movseg.training.detector.run import train_detector

    with limit_opencv_threads(1):  # Images already run in parallel.
        weights_path = train_detector(
            samples,
            output_directory,
            config,
            device=device,
            backbone_directory=backbone_directory,
            overwrite=overwrite,
            progress=partial(show_progress_bar, unit="images"),
        )
    typer.echo(f"Wrote {weights_path}. To use it, pass it to movseg detect as --weights.")
