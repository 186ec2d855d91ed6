"""Whatever can be passed as an argument can also cross a run-time branch or loop."""

import argparse
import collections
import dataclasses
import types

import jax
import pytest

import tracefn
from support import f32, storms_expected

pytestmark = storms_expected
Pair = collections.namedtuple("Pair", "a")


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    a: object


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Registered:
    a: object


class Settings(dict):
    pass


HOLDERS = {
    "argparse": (lambda x: argparse.Namespace(a=x), lambda held: held.a),
    "namespace": (lambda x: types.SimpleNamespace(a=x), lambda held: held.a),
    "slots": (Slotted, lambda held: held.a),
    "registered": (Registered, lambda held: held.a),
    "namedtuple": (Pair, lambda held: held.a),
    "UserDict": (lambda x: collections.UserDict(a=x), lambda held: held["a"]),
    "dict subclass": (lambda x: Settings(a=x), lambda held: held["a"]),
    "OrderedDict": (lambda x: collections.OrderedDict(a=x), lambda held: held["a"]),
    "keys of two types": (lambda x: {"a": x, 1: None}, lambda held: held["a"]),
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_an_argument_crosses_branches_and_loops(kind):
    make, read = HOLDERS[kind]

    def body(held):
        if read(held) < 0:
            held = make(-read(held))
        while read(held) < 10:
            held = make(read(held) * 2)
        return held

    traced = tracefn.function(body)
    for start in (-3.0, 1.0, 20.0):
        got, expected = traced(make(f32(start))), body(make(f32(start)))
        assert (type(got), read(got)) == (type(expected), read(expected))
    assert traced.tracing_count == 1
