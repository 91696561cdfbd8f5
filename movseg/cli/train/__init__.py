"""`movseg train`."""

import typer

from movseg.cli.train import detector, keyframe, two_stream

app = typer.Typer(no_args_is_help=True, help="Train or fine-tune a model.")
app.command("all")(keyframe.train_keyframe_model)
app.command("appearance")(two_stream.run_appearance_training)
app.command("motion")(two_stream.run_motion_training)
app.command("memory")(two_stream.run_memory_training)
app.command("detector")(detector.run_detector_training)
