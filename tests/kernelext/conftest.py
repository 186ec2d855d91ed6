import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from kernelext.shells import Notebook, start_kernel
from tracefn.diagnostics import _ledger


@pytest.fixture
def nb(tmp_path, monkeypatch):
    """A fresh shell in this process, with the extension loaded."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.chdir(tmp_path)
    _ledger._by_name.clear()
    _ledger.active.clear()
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    notebook = Notebook(shell)
    notebook.run("%load_ext tracefn\nimport jax, jax.numpy as jnp, numpy as np, tracefn")
    notebook.run("x = jnp.arange(3.0)")
    yield notebook
    shell.extension_manager.unload_extension("tracefn")
    shell.cleanup()
    InteractiveShell.clear_instance()


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """A real ipykernel, with the extension loaded."""
    with start_kernel(tmp_path_factory.mktemp("kernel")) as started:
        started.run("%load_ext tracefn\nimport jax, jax.numpy as jnp, numpy as np, tracefn")
        started.run("x = jnp.arange(3.0)")
        yield started
