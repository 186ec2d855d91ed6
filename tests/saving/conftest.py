import pytest

import tracefn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.tracefn"


@pytest.fixture
def reloaded(path):
    """Saves its argument and loads it again."""

    def save_and_load(x):
        tracefn.save(x, path)
        return tracefn.load(path)

    return save_and_load
