import jax
import pytest

import tracefn
from tracefn.diagnostics import _ledger, _storms

# For the tests of placement and sharding.
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(autouse=True)
def own_settings():
    """Settings, and executables shared between Functions, must not leak from test to test."""
    tracefn.config.max_shared_executables = 0
    vars(tracefn.config).clear()
    # Otherwise a def that several tests wrap would count as one storm.
    _storms._histories.clear()
    _ledger.active.clear()
    yield
    tracefn.config.run_eagerly = False
    vars(tracefn.config).clear()


@pytest.fixture(params=[True, False], ids=["xla", "op_by_op"])
def xla(request):
    """Runs a test with XLA on and off, for every Function that it makes."""
    vars(tracefn.config)["jit_compile"] = request.param
    return request.param
