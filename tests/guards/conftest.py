import importlib
import sys

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a module, as pip would."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)

    def install(name, source):
        (folder / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
        return importlib.import_module(name)

    return install
