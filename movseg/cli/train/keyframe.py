"""`movseg train all`: the keyframe model that the presets use."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, get_args

import typer

from movseg.cli import options
from movseg.cli.progress import show_progress_bar
from movseg.segmentation.settings import PresetName
from movseg.training.keyframe.config import FINE_TUNING_CONFIG, TrainingConfig


def train_keyframe_model(
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Directory for the weights and checkpoints.")
    ],
    data_root: Annotated[
        Path | None,
        typer.Option("--data", metavar="DIR", help="Your own labeled clips, in the DAVIS layout."),
    ] = None,
    initial_weights: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="WEIGHTS",
            help="Start from a preset's weights or a file; `default` with --data.",
        ),
    ] = None,
    davis_root: Annotated[
        Path | None, typer.Option("--davis", metavar="ROOT", help="DAVIS; only its train split is read.")
    ] = None,
    duts_root: Annotated[
        Path | None, typer.Option("--duts", metavar="ROOT", help="The DUTS-TR directory, or its parent.")
    ] = None,
    voc_root: Annotated[
        Path | None,
        typer.Option("--voc", metavar="ROOT", help="PASCAL VOC; trainval adds backgrounds and objects."),
    ] = None,
    step_count: Annotated[
        int | None,
        typer.Option(
            "--steps",
            min=1,
            help=f"Default: {TrainingConfig.step_count}, or {FINE_TUNING_CONFIG.step_count} with --data.",
        ),
    ] = None,
    scene_count: Annotated[
        int | None, typer.Option("--scenes", min=1, help="Number of scenes to generate from the images.")
    ] = None,
    overwrite: options.OverwriteOption = False,
    device: options.DeviceOption = "auto",
    backbone_directory: options.BackboneOption = None,
) -> None:
    """Train the model that the presets use, or fine-tune it on your videos.

    To resume an interrupted run, repeat the command.

    \b
    Examples:
      movseg train all --data my-clips --from default -o tuned
      movseg train all --davis DAVIS --duts DUTS-TR --voc VOC2007 -o run
    """
    if (davis_root or duts_root or voc_root) if data_root else not (davis_root and duts_root):
        raise typer.BadParameter("pass either --data, or both --davis and --duts")
    from movseg.networks.weights import DEFAULT_WEIGHTS_PATH
    from movseg.training.keyframe.job import TrainingJob

    config = FINE_TUNING_CONFIG if data_root else TrainingConfig()
    initial_weights_path = Path(initial_weights) if initial_weights else None
    if initial_weights in get_args(PresetName) or (data_root and not initial_weights):
        initial_weights_path = DEFAULT_WEIGHTS_PATH
    job = TrainingJob(
        output_directory=output_directory,
        config=replace(
            config, step_count=step_count or config.step_count, scene_count=scene_count or config.scene_count
        ),
        initial_weights_path=initial_weights_path,
        device=device,
        backbone_directory=backbone_directory,
        overwrite=overwrite,
        progress=partial(show_progress_bar, unit="steps"),
    )
    if data_root:
        weights_path = job.fine_tune_model(data_root)
    elif davis_root and duts_root:
        weights_path = job.train_from_datasets(davis_root, duts_root, voc_root)
    typer.echo(f"Wrote {weights_path}. To use it, pass it to movseg segment as --weights.")
