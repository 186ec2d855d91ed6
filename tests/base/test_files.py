"""Writing a file never replaces what is not a file."""

import os
import stat

import pytest

import tracefn
from support import ones


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_saving_to_a_pipe_writes_through_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    f = tracefn.function(lambda x: x + 1)
    f(ones())
    tracefn.save(f, tmp_path / "pipe")
    with open(reader, "rb") as pipe:
        (tmp_path / "copy").write_bytes(pipe.read())
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)
    assert tracefn.load(tmp_path / "copy")(ones()) == 2


def test_a_failed_save_names_only_the_users_path(tmp_path):
    concrete = tracefn.function(lambda x: x + 1).get_concrete_function(ones())
    with pytest.raises(FileNotFoundError, match=r"saved'$"):
        tracefn.save(concrete, tmp_path / "missing" / "saved")
