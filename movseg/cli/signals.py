"""Turns termination signals into an orderly stop."""

import signal
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, contextmanager

SIGNAL_EXIT_CODE_BASE = 128
TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def exit_on_termination() -> AbstractContextManager[None]:
    """Unwind the stack at SIGTERM or SIGHUP as at Ctrl-C, so that summaries and locks are finalized."""

    def raise_system_exit(signal_number: int) -> None:
        raise SystemExit(SIGNAL_EXIT_CODE_BASE + signal_number)

    return _handle_first_signal(TERMINATION_SIGNALS, raise_system_exit)


def handle_stop_signals(stop_run: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `stop_run` at SIGINT, SIGTERM or SIGHUP."""
    return _handle_first_signal([signal.SIGINT, *TERMINATION_SIGNALS], lambda _: stop_run())


@contextmanager
def _handle_first_signal(signal_numbers: Iterable[int], on_signal: Callable[[int], None]) -> Generator[None]:
    """A second signal reaches the previous handler. A SIGHUP that `nohup` has disabled stays ignored."""

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    def handle_signal(number: int, _: object) -> None:
        restore_handlers()
        on_signal(number)

    previous_handlers = {number: signal.getsignal(number) for number in signal_numbers}
    for number, handler in previous_handlers.items():
        if number == signal.SIGINT or handler != signal.SIG_IGN:
            signal.signal(number, handle_signal)
    try:
        yield
    finally:
        restore_handlers()
