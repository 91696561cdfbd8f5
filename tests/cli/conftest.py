import sys

import pytest

from movseg.cli.app import main


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Runs `movseg ARGUMENTS` in this process, and returns its exit code, stdout and stderr."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["movseg", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command
