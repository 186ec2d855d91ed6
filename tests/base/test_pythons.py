"""What newer Pythons bring."""

import sys

import pytest

import tracefn
from autograph.programs import define
from support import f32
from tracefn._base import pythons

pytestmark = pytest.mark.quick

LAZY = """
def flipped(x: OnlyForTypeCheckers) -> OnlyForTypeCheckers:
    return -x if x > 0 else x

def f(x: OnlyForTypeCheckers):
    return flipped(x)
"""
GENERIC = """
class Box:
    def flip[T](self, x: T) -> T:
        return -x if x > 0 else x

def f(x):
    return Box().flip(x)
"""


@pytest.mark.parametrize(
    ("source", "since"), [(LAZY, (3, 14)), (GENERIC, (3, 12))], ids=["lazy", "generic"]
)
def test_annotations_do_not_stop_conversion(source, since):
    if sys.version_info < since:
        pytest.skip("This Python does not have them.")
    assert tracefn.function(define(source))(f32(2)) == -2
    assert tracefn.jit(define(source), autograph=True)(f32(2)) == -2


def test_on_a_python_with_unknown_bytecode_the_body_runs_on_each_call(monkeypatch):
    monkeypatch.setattr(pythons, "_NEWEST_KNOWN", (3, 10))
    f = tracefn.function(lambda x: x + 1)
    with pytest.warns(tracefn.RetracingWarning, match="whose bytecode is new") as said:
        f(f32(1)), f(f32(1))
    assert (len(said), f.tracing_count, f.compile_count) == (1, 2, 1)
