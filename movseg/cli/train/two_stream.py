"""`movseg train appearance`, `motion` and `memory`: the three stages of the two-stream model."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from movseg.cli import options
from movseg.cli.progress import show_progress_bar

DatasetOption = Annotated[
    Path,
    typer.Option(
        "--data", metavar="DIR", help="Clips in the DAVIS layout, FlyingThings3D, FusionSeg or DUTS."
    ),
]
OutputOption = Annotated[
    Path,
    typer.Option(
        "--output", "-o", metavar="DIR", help="Directory for the weights, a loss plot and sample masks."
    ),
]
RecipeOption = Annotated[
    str, typer.Option("--recipe", metavar="NAME", help="paper, deeplab-v1, dinov2, small, or a TOML file.")
]
StepCountOption = Annotated[
    int | None,
    typer.Option(
        "--steps", min=1, help="Optimizer steps; the schedule is scaled to them.", show_default="the recipe's"
    ),
]
BackboneOption = Annotated[
    Path | None,
    typer.Option(
        "--backbone",
        help="A directory with the model.safetensors of the recipe's backbone, instead of the download.",
        rich_help_panel=options.MODEL_PANEL,
    ),
]


def run_appearance_training(
    dataset_root: DatasetOption,
    output_directory: OutputOption,
    recipe_name: RecipeOption = "paper",
    step_count: StepCountOption = None,
    overwrite: options.OverwriteOption = False,
    device: options.DeviceOption = "auto",
    backbone_directory: BackboneOption = None,
) -> None:
    """Train the two-stream model's appearance stream on a frozen, pretrained backbone.

    \b
    Example:
      movseg train appearance --recipe paper --data DUTS-TR -o appearance
    """
    _train_stage(
        recipe_name,
        step_count,
        stage="appearance",
        dataset_root=dataset_root,
        output_directory=output_directory,
        overwrite=overwrite,
        device=device,
        backbone_directory=backbone_directory,
    )


def run_motion_training(
    dataset_root: DatasetOption,
    output_directory: OutputOption,
    recipe_name: RecipeOption = "paper",
    step_count: StepCountOption = None,
    initial_weights: Annotated[
        Path | None,
        typer.Option("--from", metavar="WEIGHTS", help="Fine-tune this MP-Net, for example on real video."),
    ] = None,
    overwrite: options.OverwriteOption = False,
    device: options.DeviceOption = "auto",
    flow_backend: options.FlowOption = "dis",
    flow_checkpoint: options.CheckpointOption = None,
) -> None:
    """Train the two-stream model's motion stream, MP-Net.

    \b
    Examples:
      movseg train motion --recipe paper --data FlyingThings3D -o synthetic
      movseg train motion --recipe paper --data DAVIS --from synthetic/weights.safetensors -o motion
    """
    _train_stage(
        recipe_name,
        step_count,
        stage="motion",
        dataset_root=dataset_root,
        output_directory=output_directory,
        stream_weights={"motion": initial_weights},
        overwrite=overwrite,
        device=device,
        flow_config=options.parse_flow_config(flow_backend, flow_checkpoint, None),
    )


def run_memory_training(
    dataset_root: DatasetOption,
    output_directory: OutputOption,
    recipe_name: RecipeOption = "paper",
    step_count: StepCountOption = None,
    appearance_weights: Annotated[
        Path | None, typer.Option("--appearance", metavar="WEIGHTS", help="From `movseg train appearance`.")
    ] = None,
    motion_weights: Annotated[
        Path | None, typer.Option("--motion", metavar="WEIGHTS", help="From `movseg train motion`.")
    ] = None,
    overwrite: options.OverwriteOption = False,
    device: options.DeviceOption = "auto",
    backbone_directory: BackboneOption = None,
    flow_backend: options.FlowOption = "dis",
    flow_checkpoint: options.CheckpointOption = None,
) -> None:
    """Train the two-stream model's visual memory. A missing stream is first trained on the same data.

    \b
    Example:
      movseg train memory --recipe paper --data DAVIS -o memory \\
        --appearance appearance/weights.safetensors --motion motion/weights.safetensors
    """
    _train_stage(
        recipe_name,
        step_count,
        stage="memory",
        dataset_root=dataset_root,
        output_directory=output_directory,
        stream_weights={"appearance": appearance_weights, "motion": motion_weights},
        overwrite=overwrite,
        device=device,
        backbone_directory=backbone_directory,
        flow_config=options.parse_flow_config(flow_backend, flow_checkpoint, None),
    )


def _train_stage(recipe_name: str, step_count: int | None, **job_options: Any) -> None:
    from movseg.training.two_stream.config import read_recipe

    # An invalid recipe fails before the slow import of torch.
    recipe = read_recipe(recipe_name).override_step_count(step_count)

    from movseg.training.two_stream.run import StageTrainingJob

    job = StageTrainingJob(recipe=recipe, progress=partial(show_progress_bar, unit="steps"), **job_options)
    weights_path = job.run_training()
    typer.echo(f"Wrote {weights_path}, with a loss plot and sample masks beside it.")
