"""Unrolls a recurrent cell over a sequence of tensors or arrays. This module does not import torch."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Array = TypeVar("Array", bound=Any)
Grid = TypeVar("Grid")


def unroll_rnn(
    step: Callable[[Array, Array, Grid], Array],
    inputs: Sequence[Array],
    grids: Sequence[Grid],
    initial_state: Array,
) -> list[Array]:
    """Return the hidden state after each input.

    Args:
        step: Maps an input, the previous hidden state and a sampling grid to the next hidden state.
        inputs: One input per time step.
        grids: One sampling grid per time step, which aligns the previous state with the input.
        initial_state: Hidden state before the first input.
    """
    states = [initial_state]
    for x, grid in zip(inputs, grids, strict=True):
        states.append(step(x, states[-1], grid))
    return states[1:]


def unroll_bidirectional_rnn(
    step: Callable[[Array, Array, Grid], Array],
    inputs: Sequence[Array],
    grids_to_previous: Sequence[Grid],
    grids_to_next: Sequence[Grid],
    initial_state: Array | None = None,
) -> tuple[list[Array], list[Array]]:
    """Return the hidden states of the forward and the backward pass, both in the order of `inputs`.

    `initial_state` defaults to zeros with the shape of an input.
    """
    if initial_state is None:
        initial_state = inputs[0] * 0
    forward_states = unroll_rnn(step, inputs, grids_to_previous, initial_state)
    backward_states = unroll_rnn(step, inputs[::-1], grids_to_next[::-1], initial_state)
    return forward_states, backward_states[::-1]
