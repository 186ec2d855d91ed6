"""The disk cache comes on with the extension."""

import json
import sys

import jax
import pytest

import tracefn
from kernelext.shells import start_kernel

WORK = """
import jax, jax.numpy as jnp, tracefn
%config TraceFn.slow_seconds = 0
result = jax.jit(lambda x: jnp.tanh(x).sum())(jnp.arange(5.0) * 2)
"""


@pytest.mark.quick
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the default folder")
def test_a_restart_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.delenv("TRACEFN_DISK_CACHE")
    runs = []
    for _ in range(2):
        with start_kernel(tmp_path) as kernel:
            texts = kernel.run("%load_ext tracefn").text, kernel.run(WORK).text
            report = json.loads(kernel.run("print(tracefn.report(format='json'))").text)
            runs.append((*texts, report["totals"], kernel.run("print(result)").text))
    (greeting, account, cold, first), (silence, _, warm, second) = runs
    assert str(tmp_path) in greeting
    assert "%tracefn cache off" in greeting
    assert "on disk now" in account
    assert (silence, cold["loads"], first) == ("", 0, second)
    assert warm["loads"] == warm["compiles"] == cold["compiles"] > 1


def test_it_is_moved_and_switched_by_config_and_unloading_restores_jaxs_settings(nb, tmp_path):
    settings, folder = dict(jax.config.values), tmp_path / "chosen"
    assert not tracefn.disk_cache.status().enabled
    nb.run(f"%config TraceFn.disk_cache = {str(folder)!r}")
    for command, is_on in (("status", True), ("off", False), ("on", True)):
        nb.run(f"%tracefn cache {command}")
        status = tracefn.disk_cache.status()
        assert (status.enabled, status.path) == (is_on, folder)
    nb.run("%unload_ext tracefn")
    assert jax.config.values == settings


def test_a_folder_that_cannot_be_made_costs_only_the_saving(nb, tmp_path):
    (tmp_path / "file").touch()
    nb.run(f"%config TraceFn.disk_cache = {str(tmp_path / 'file' / 'below')!r}")
    assert nb.value("f = jax.jit(lambda x: x * 3); f(x)") == [0, 3, 6]
    assert "cannot be written to" in nb.run("%tracefn why f").text
