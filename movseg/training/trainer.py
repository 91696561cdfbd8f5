"""The training loop of the keyframe model and of the two-stream stages."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from movseg.errors import InputError
from movseg.networks.precision import create_autocast_context
from movseg.progress import ProgressFactory
from movseg.storage.output_file import write_atomically

CHECKPOINT_INTERVAL_STEPS = 100
LOSS_HISTORY_DECIMALS = 4

Batch = TypeVar("Batch")
LossHistory = list[dict[str, float]]
"""The unweighted losses of each completed step, by name."""


class Optimizer(Protocol):
    """The subset of `torch.optim.Optimizer` that the trainer calls."""

    @property
    def param_groups(self) -> list[dict[str, Any]]: ...

    def step(self) -> object: ...

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Trainer(Generic[Batch]):
    """A resumable training loop.

    The random generators are seeded from `seed` and the step index, so a resumed run equals an
    uninterrupted one.

    Attributes:
        module: Holds every trained parameter. The caller moves it to `device` and sets its mode.
        sample_batch: Maps a step's generator and index to a batch on `device`. Runs outside autocast.
        compute_losses: Maps a batch to scalar losses by name. Runs under autocast.
        optimizer: Updates the parameters of `module`.
        schedule: Maps a step index to values for every parameter group, such as `{"lr": 0.01}`.
        checkpoint_path: Training resumes from this file if it exists.
        loss_weights: Factor of each loss in the total. The default factor is 1.
        max_gradient_norm: Limit on the L2 norm of all gradients together.
        max_gradient_value: Limit on the magnitude of each gradient element.
    """

    module: nn.Module
    sample_batch: Callable[[np.random.Generator, int], Batch]
    compute_losses: Callable[[Batch], Mapping[str, Tensor]]
    optimizer: Optimizer
    schedule: Callable[[int], Mapping[str, float]]
    step_count: int
    seed: int
    device: str
    checkpoint_path: Path
    loss_weights: Mapping[str, float] | None = None
    max_gradient_norm: float | None = None
    max_gradient_value: float | None = None

    def run_steps(self, progress: ProgressFactory, description: str) -> LossHistory:
        """Train until `step_count` steps are complete, and return the losses of all of them.

        Raises:
            InputError: If a loss is NaN or infinite. The checkpoint keeps its last finite state.
        """
        history = self._load_checkpoint()
        with progress(description, self.step_count - len(history)) as on_progress:
            for step_index in range(len(history), self.step_count):
                history.append(self._run_step(step_index))
                if len(history) % CHECKPOINT_INTERVAL_STEPS == 0 or len(history) == self.step_count:
                    self._save_checkpoint(history)
                on_progress()
        return history

    def _run_step(self, step_index: int) -> dict[str, float]:
        rng = np.random.default_rng([self.seed, step_index])
        torch.manual_seed(rng.integers(2**31))
        batch = self.sample_batch(rng, step_index)
        with create_autocast_context(self.device):
            losses = self.compute_losses(batch)

        weights = self.loss_weights or {}
        total_loss = torch.stack([weights.get(name, 1) * loss for name, loss in losses.items()]).sum()
        self.module.zero_grad()
        total_loss.backward()
        if self.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(self.module.parameters(), self.max_gradient_norm)
        if self.max_gradient_value is not None:
            nn.utils.clip_grad_value_(self.module.parameters(), self.max_gradient_value)

        for group in self.optimizer.param_groups:
            group.update(self.schedule(step_index))
        self.optimizer.step()

        # Reading a value waits for the device, so that is done after all work is queued.
        values = dict(zip(losses, torch.stack(list(losses.values())).tolist(), strict=True))
        for name, value in values.items():
            if not math.isfinite(value):
                raise InputError(
                    f"training diverged at step {step_index}: loss {name!r} is {value}; "
                    "use a lower learning_rate"
                )
        return {name: round(value, LOSS_HISTORY_DECIMALS) for name, value in values.items()}

    def _load_checkpoint(self) -> LossHistory:
        if not self.checkpoint_path.exists():
            return []
        checkpoint = torch.load(self.checkpoint_path, self.device, weights_only=True)
        self.module.load_state_dict(checkpoint["module"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        return checkpoint["loss_history"]

    def _save_checkpoint(self, history: LossHistory) -> None:
        checkpoint = {
            "module": self.module.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "loss_history": history,
        }
        with write_atomically(self.checkpoint_path) as temporary_path:
            torch.save(checkpoint, temporary_path)
