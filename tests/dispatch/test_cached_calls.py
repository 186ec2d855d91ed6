"""A repeated call skips the full path, and cannot be told from one that takes it."""

import collections
import contextlib
import dataclasses
import enum
import pickle
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from guards.worlds import world
from support import assert_close, f32, model_library, storms_expected
from tracefn import ArraySpec, Variable, function
from tracefn._dispatch.fast_path.source import FastPathSource

pytestmark = storms_expected


@contextlib.contextmanager
def signatures_built():
    """Only the full path works out a signature, so this counts the visits to it."""
    built = []

    def count(frame, event, _):
        if event == "call" and frame.f_code.co_qualname == "Signature.__init__":
            built.append(frame.f_code)

    sys.setprofile(count)
    try:
        yield built
    finally:
        sys.setprofile(None)


Pair = collections.namedtuple("Pair", "left right")
Mode = enum.Enum("Mode", "TRAIN")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Registered:
    w: jax.Array
    power: int = dataclasses.field(default=2, metadata={"static": True})


@dataclasses.dataclass
class Unregistered:
    w: jax.Array


class Settings:
    rate = 3.0


SETTINGS, CAPTURED = Settings(), np.float32([5, 7])

# A body, what makes its arguments from one number, and the Function's options.
KINDS = {
    "array": (lambda x: x * 2, lambda n: [f32([n, 1])], {}),
    "NumPy array": (lambda x: x * 2, lambda n: [np.float32([n, 1])], {}),
    "NumPy scalar": (lambda x: x * 2, lambda n: [np.float32(n)], {}),
    "PRNG key": (lambda key: jax.random.bits(key), lambda n: [jax.random.key(n)], {}),
    "literals": (lambda x, *rest: x * rest[0], lambda n: [f32(n), 2.5, 1, "a", True, None], {}),
    "enum": (lambda x, mode: x * mode.value, lambda n: [f32(n), Mode.TRAIN], {}),
    "default": (lambda x, k=2, y=None: x * k, lambda n: [f32(n)], {}),
    "dynamic number": (lambda x, k: x * k, lambda n: [f32(2), n / 2], {"dynamic": "k"}),
    "containers": (lambda t: {"y": t["b"][0] - t["a"]}, lambda n: [{"b": [f32(n)], "a": 1.0}], {}),
    "namedtuple": (lambda p: Pair(p.right, p.left), lambda n: [Pair(f32(n), f32(0))], {}),
    "registered dataclass": (lambda r: r.w**r.power, lambda n: [Registered(f32(n))], {}),
    "dataclass": (lambda u: u.w * 2, lambda n: [Unregistered(f32(n))], {}),
    "many arrays": (lambda t: sum(t.values()), lambda n: [dict.fromkeys(range(50), f32(n))], {}),
    "object": (lambda x, s: x * s.rate, lambda n: [f32(n), SETTINGS], {}),
    "function": (lambda x, g: g(x), lambda n: [f32(n), jnp.tanh], {}),
    "guards and captures": (lambda x: x * CAPTURED * SETTINGS.rate, lambda n: [f32(n)], {}),
    "ragged": (
        lambda r: r.values.sum(),
        lambda n: [tracefn.RaggedArray.from_rows([[n, 1.0], []])],
        {},
    ),
    "input signature": (
        lambda x: jnp.sum(x),
        lambda n: [np.float64([n, 1])],
        {"input_signature": [ArraySpec(["n"])]},
    ),
    "padded": (
        lambda x: x - x.mean(),
        lambda n: [f32([n, 1, 0])],
        {"input_signature": [ArraySpec(["n"])], "pad": True},
    ),
    "donated": (lambda x: x + 1, lambda n: [f32([n])], {"donate_argnames": "x"}),
    "check": (lambda x: tracefn.check(x >= 0) or x, lambda n: [f32(n)], {}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("by_keyword", [False, True])
@pytest.mark.parametrize("repeats", [1, 3])
def test_a_repeated_call_takes_the_fast_path_and_agrees_with_the_full_path(
    kind, by_keyword, repeats
):
    body, arguments, options = KINDS[kind]

    def call(f, number):
        *args, last = arguments(number)
        if not by_keyword or len(args) >= body.__code__.co_argcount:
            return f(*args, last)
        return f(*args, **{body.__code__.co_varnames[len(args)]: last})

    f = function(body, **options)
    for _ in range(repeats):
        call(f, 1)
    with signatures_built() as built:
        cached = call(f, 2)
    assert not built
    with signatures_built() as built:
        full = call(f.clone(), 2)
    assert built
    assert_close(cached, full, rtol=0, atol=0)
    assert jax.tree.map(jax.typeof, cached) == jax.tree.map(jax.typeof, full)
    assert_close(cached, body(*arguments(2)))
    assert (f.tracing_count, f.explain().split(",")[0]) == (1, f"<lambda>: {repeats + 1} calls")


def test_variables_methods_and_concrete_functions_take_the_fast_path():
    class Counter:
        def __init__(self):
            self.total = Variable(0.0)

        @function
        def add(self, x):
            return self.total.assign_add(x)

    counter, passed = Counter(), Variable(0.0)
    add_to = function(lambda v, x: v.assign_add(x))
    concrete = function(lambda x: x * 2).get_concrete_function(ArraySpec([]))
    calls = [counter.add, lambda x: add_to(passed, x), concrete]
    assert [call(f32(1)) for call in calls] == [1, 1, 2]
    with signatures_built() as built:
        assert [call(f32(2)) for call in calls] == [3, 3, 4]
    assert not built


def test_c_code_that_a_fast_path_calls_can_import():
    """An import from C reads `__builtins__` in the globals of the nearest Python frame."""
    source = FastPathSource()
    source.miss_if("kwargs")
    source.actions.append(f"return {source.call(pickle.loads, 'args[0]')}")
    assert source.compiled()((pickle.dumps(enum.Enum),), {}) is enum.Enum


def test_numpy_arguments_of_a_new_shape_leave_the_fast_path():
    f = function(lambda x: x.sum())
    assert [f(np.ones((rows, 2))) for rows in (8, 8, 8, 5, 5, 8)] == [16, 16, 16, 10, 10, 16]


def test_a_flax_variable_is_written_back_by_a_cached_call():
    total = model_library("flax.nnx").Variable(f32(0))

    @function
    def add(total, x):
        total[...] += x

    add(total, f32(1))
    with signatures_built() as built:
        add(total, f32(2))
    assert (built, total[...]) == ([], 3)


def test_a_mode_in_one_thread_leaves_the_others_their_fast_paths():
    f, x = function(lambda x: x + 1), f32(1)
    f(x)
    entered, done = threading.Event(), threading.Event()

    def sit_in_a_mode():
        with tracefn.run_eagerly():
            entered.set()
            done.wait(60)

    thread = threading.Thread(target=sit_in_a_mode)
    thread.start()
    entered.wait(60)
    with signatures_built() as built:
        result = f(x)
    done.set()
    thread.join()
    assert (result, built) == (2, [])


def test_an_argument_that_contains_itself_leaves_the_interpreter_whole():
    f, cycle = tracefn.function(lambda x: x[0] + 1), [jnp.ones(2)]
    cycle.append(cycle)
    for _ in range(3):
        f([jnp.ones(2)])
    with pytest.raises((TypeError, ValueError), match="itself"):
        f(cycle)
    assert f([jnp.ones(2)]).tolist() == [2, 2]


@pytest.mark.parametrize(
    "edit",
    [
        "d['n'] *= 2; d['x'] = d['x'] * d['n']",
        "d['x'] = jnp.append(d['x'] * len(d['x']), 1)",
        "key = max(d); d[key + 'x'] = d.pop(key)",
    ],
)
def test_a_call_that_changes_its_arguments_type_does_not_serve_the_next(edit):
    body = world(f"import jax.numpy as jnp\ndef body(d):\n {edit}\n return d")["body"]
    f = tracefn.function(body)
    ours, pythons = ({"n": 1, "x": jnp.ones(1)} for _ in range(2))
    for _ in range(3):
        f(ours)
        np.testing.assert_equal(jax.device_get(ours), jax.device_get(body(pythons)))
