from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch import nn

from movseg.errors import InputError
from movseg.progress import ignore_progress
from movseg.training import trainer as trainer_module
from movseg.training.trainer import Trainer


def make_trainer(checkpoint_path, *, momentum=0, **overrides):
    """By default, the loss is the dot product of the zero-initialized weight and the batch (3, 4)."""
    module = nn.ParameterDict({"weight": torch.zeros(2)})
    trainer = Trainer(
        module=module,
        sample_batch=lambda rng, step_index: torch.tensor([3.0, 4.0]),
        compute_losses=lambda batch: {"linear": (module["weight"] * batch).sum()},
        optimizer=torch.optim.SGD(module.parameters(), momentum=momentum),
        schedule=lambda step_index: {"lr": 0.5**step_index},
        step_count=1,
        seed=0,
        device="cpu",
        checkpoint_path=checkpoint_path,
    )
    return replace(trainer, **overrides)


@pytest.mark.parametrize(
    ("overrides", "expected_weight"),
    [
        ({}, [-3, -4]),
        ({"step_count": 2}, [-4.5, -6]),
        ({"loss_weights": {"linear": 2}}, [-6, -8]),
        ({"max_gradient_norm": 1}, [-0.6, -0.8]),
        ({"max_gradient_value": 3.5}, [-3, -3.5]),
    ],
)
def test_trainer_applies_schedule_loss_weights_and_clipping(tmp_path, overrides, expected_weight):
    trainer = make_trainer(tmp_path / "checkpoint.pt", **overrides)
    trainer.run_steps(ignore_progress, "")
    assert trainer.module["weight"].tolist() == pytest.approx(expected_weight)


def test_trainer_resumes_to_same_weights_and_history_after_interrupt(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer_module, "CHECKPOINT_INTERVAL_STEPS", 2)
    step_indices = []

    def sample_batch(rng, step_index):
        step_indices.append(step_index)
        return torch.rand(2) + rng.random()

    def interrupt_after_third_step():
        if len(step_indices) == 3:
            raise KeyboardInterrupt

    def train(name):
        trainer = make_trainer(tmp_path / name, momentum=0.9, sample_batch=sample_batch, step_count=5)
        history = trainer.run_steps(lambda *_: nullcontext(interrupt_after_third_step), "")
        return history, trainer.module["weight"].tolist()

    with pytest.raises(KeyboardInterrupt):
        train("resumed.pt")
    resumed = train("resumed.pt")
    assert step_indices == [0, 1, 2, 2, 3, 4]
    assert resumed == train("uninterrupted.pt")


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_trainer_rejects_non_finite_loss_and_writes_no_checkpoint(tmp_path, value):
    trainer = make_trainer(tmp_path / "checkpoint.pt", sample_batch=lambda *_: torch.tensor(value))
    with pytest.raises(InputError, match="diverged at step 0: loss 'linear' is nan"):
        trainer.run_steps(ignore_progress, "")
    assert not trainer.checkpoint_path.exists()
