"""The numbers, strings and flags in a library's own globals are guarded."""

import decimal

import pytest

import tracefn
from guards.worlds import Twins
from support import f32, storms_expected

pytestmark = storms_expected

LIBRARY = """
import types, someconfig
GAIN, _floor = 2.0, 2.0
_options = {"gain": 2.0, "token": "secret"}
state = types.SimpleNamespace(gain=2.0, other=0, calls=0)
def gain(): return GAIN
def floor(): return _floor
def set_floor(value): global _floor; _floor = value
def option(name): return _options[name]
def from_state(): return state.gain
def from_module(): return someconfig.GAIN
def counted(): state.calls += 1; return GAIN
"""


@pytest.fixture(autouse=True)
def library(install):
    install("someconfig", "GAIN = 2.0")
    return install("somelib", LIBRARY)


@pytest.mark.parametrize(
    ("number", "edit", "path"),
    [
        ("somelib.gain()", "somelib.GAIN = 5.0", "somelib.GAIN"),
        ("somelib.floor()", "somelib.set_floor(5.0)", "somelib"),
        ("somelib.option('gain')", "somelib._options['gain'] = 5.0", "somelib"),
        ("somelib.option('gain')", "somelib._options = {'gain': 5.0}", "somelib"),
        ("somelib.from_state()", "somelib.state.gain = 5.0", "somelib.state.gain"),
        ("somelib.from_module()", "somelib.someconfig.GAIN = 5.0", "somelib.someconfig.GAIN"),
        ("somelib.counted()", "somelib.GAIN = 5.0", "somelib.GAIN"),
        ("inner(1.0)", "somelib.GAIN = 5.0", "somelib.GAIN"),
        ("jax.lax.map(scaled, x)", "somelib.GAIN = 5.0", "somelib.GAIN"),
    ],
)
def test_a_changed_setting_costs_one_trace(number, edit, path):
    twins = Twins(
        "import somelib\n"
        "def scaled(y): return y * somelib.gain()\n"
        "inner = tracefn.function(scaled); inner(1.0)\n"
        f"def body(x): return x * {number}"
    )
    x = f32([1])
    assert twins.function(x) == twins.function(x) == 2
    twins.edit("somelib.state.other += 1; somelib.state.calls += 1")
    assert twins.function(x) == 2
    assert twins.function.tracing_count == 1
    twins.edit(edit)
    assert twins.function(x) == twins.function(x) == 5
    assert twins.function.tracing_count == 2
    assert f" {path} " in str(twins.function.explain())


def test_a_setting_that_is_text_is_never_shown(library):
    function = tracefn.function(lambda x: x * len(library.option("token")))
    assert function(f32([1])) == 6
    library._options["token"] = "other"
    assert function(f32([1])) == 5
    assert "secret" not in str(function.explain())


def test_assume_constant_covers_a_library(library):
    function = tracefn.function(lambda x: x * library.gain(), assume_constant=["somelib"])
    function(f32([1]))
    library.GAIN = 5.0
    assert function(f32([1])) == 2


@pytest.mark.parametrize("third", ["decimal.Decimal(1) / 3", "one / 3"])
def test_the_decimal_context_is_guarded(third):
    twins = Twins(
        f"import decimal; one = decimal.Decimal(1)\ndef body(x): return x * float({third})"
    )
    twins.call(f32([1]))
    with decimal.localcontext() as context:
        twins.call(f32([1]))
        assert twins.function.tracing_count == 1
        context.prec = 1
        assert twins.call(f32([10])) == 3
    twins.call(f32([1]))
