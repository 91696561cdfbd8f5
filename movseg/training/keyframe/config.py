"""The hyperparameters of a training run. This module imports neither NumPy nor torch."""

from dataclasses import dataclass

WARMUP_FRACTION = 0.02
DECAY_FRACTION = 0.7


@dataclass(frozen=True)
class BatchShape:
    """The dimensions that vary between steps.

    Attributes:
        backbone_grid_size: (w, h) of the backbone's patch grid. The decoders' grid is always 32×18.
        max_sequence_length: Keyframes that the ConvGRU reads in each direction. Its state drifts at
            inference unless some sequences are as long as a window.
    """

    backbone_grid_size: tuple[int, int]
    max_sequence_length: int


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The defaults are sized for one data-center GPU.

    Samples are generated in rounds into a replay buffer, at a constant number of rounds per step.

    Attributes:
        scene_count: Generated scenes in the whole run.
        round_scene_count: Generated scenes per round.
        round_clip_count: Clips of real keyframes per round.
        round_frame_count: Single real frames per round.
        initial_round_count: Rounds in the buffer at the first step.
        buffer_round_count: Rounds that the buffer holds.
        batch_clip_count: Real clips per batch.
        batch_frame_count: Generated scenes and single real frames per batch.
        batch_stop_count: Pairs of a moving and a stopped sample per batch.
        batch_shapes: Used in turn.
        trains_backbone: Whether the backbone's adapters and the batch normalization statistics are updated.
    """

    step_count: int = 12_000
    scene_count: int = 90_000
    round_scene_count: int = 12
    round_clip_count: int = 1
    round_frame_count: int = 0
    initial_round_count: int = 60
    buffer_round_count: int = 768
    batch_clip_count: int = 7
    batch_frame_count: int = 62
    batch_stop_count: int = 3
    batch_shapes: tuple[BatchShape, ...] = (
        BatchShape((22, 12), 6),
        BatchShape((16, 10), 6),
        BatchShape((22, 12), 18),
        BatchShape((32, 18), 6),
        BatchShape((22, 12), 6),
    )
    trains_backbone: bool = True
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    seed: int = 0

    @property
    def round_count(self) -> int:
        return -(-self.scene_count // self.round_scene_count)

    def count_required_rounds(self, step_index: int) -> int:
        """Return the number of rounds that are generated before the step."""
        initial_count = min(self.initial_round_count, self.round_count)
        return initial_count + (self.round_count - initial_count) * (step_index + 1) // self.step_count

    def get_learning_rate(self, step_index: int) -> float:
        """A linear warm-up, a plateau, and a linear decay to zero."""
        progress = (step_index + 1) / (self.step_count + 1)
        return self.learning_rate * min(progress / WARMUP_FRACTION, 1, (1 - progress) / DECAY_FRACTION)


FINE_TUNING_CONFIG = TrainingConfig(
    step_count=200,
    scene_count=120,
    round_scene_count=1,
    round_clip_count=0,
    round_frame_count=2,
    buffer_round_count=120,
    batch_clip_count=0,
    batch_frame_count=8,
    batch_stop_count=0,
    batch_shapes=(BatchShape((22, 12), 2),),
    trains_backbone=False,
    learning_rate=3e-4,
    weight_decay=0,
)
