import pickle
import warnings
from pathlib import Path

import pytest

from movseg.errors import (
    InputError,
    MovsegError,
    OutputError,
    SetupError,
    ignore_warnings,
    translate_os_errors,
)


@pytest.mark.parametrize("error_type", [MovsegError, InputError, OutputError, SetupError])
@pytest.mark.parametrize(("path", "message"), [(None, "is empty"), (Path("a.mp4"), "a.mp4: is empty")])
def test_error_keeps_fields_and_message_when_pickled(error_type, path, message):
    error = pickle.loads(pickle.dumps(error_type("is empty", path=path)))
    assert (type(error), error.reason, error.path, str(error)) == (error_type, "is empty", path, message)


def test_translate_os_errors_sets_path_and_reason(tmp_path):
    with pytest.raises(OutputError) as caught, translate_os_errors(OutputError, tmp_path):
        (tmp_path / "missing" / "a").touch()
    assert (caught.value.path, caught.value.reason) == (tmp_path, "No such file or directory")


def test_ignore_warnings_restores_filters_when_blocks_overlap():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        first, second = ignore_warnings(message="first"), ignore_warnings(message="second")
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        warnings.warn("first", stacklevel=1)
        warnings.warn("second", stacklevel=1)
        second.__exit__(None, None, None)
        assert warnings.filters == filters
    assert [str(warning.message) for warning in caught] == ["first"]
