"""Memory, threads and interruption."""

import concurrent.futures
import gc
import threading
import weakref

import jax.numpy as jnp
import pytest

import tracefn
from support import IS_OLD_JAX, f32, last_causes, on_compile, ones, storms_expected
from tracefn import ArraySpec, Variable, function

pytestmark = storms_expected


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def in_threads(work, count):
    barrier = threading.Barrier(count)

    def together(index):
        barrier.wait()
        return work(index)

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(together, range(count)))


def test_dropping_a_function_frees_it_and_its_captures_at_once(no_collector, xla):
    def make():
        w = ones(3)
        return function(lambda x: x * w), weakref.ref(w)

    f, captured = make()
    f(ones(3)), f(ones(3))
    references = [weakref.ref(x) for x in (f, f.python_function, f.concrete_functions[0])]
    del f
    assert [reference() for reference in references] == [None] * 3
    gc.collect()
    assert captured() is None


@pytest.mark.skipif(IS_OLD_JAX, reason="Its own frames are in a cycle with the error.")
def test_a_failed_trace_leaks_nothing(no_collector):
    f, x = function(lambda x: 1 / 0), ones(3)
    with pytest.raises(ZeroDivisionError):
        f(x)
    references = [weakref.ref(f), weakref.ref(x)]
    del f, x
    assert [reference() for reference in references] == [None, None]


class Model:
    def __init__(self):
        self.scale, self.count = 2.0, Variable(0)

    def helper(self, x):
        return x * self.scale

    @function
    def apply(self, x):
        self.count.assign_add(1)
        return self.helper(x)


def test_dropping_an_instance_frees_it_and_its_function(no_collector, xla):
    model = Model()
    model.apply(f32(1)), model.apply(f32(1))
    references = [weakref.ref(model), weakref.ref(model.apply.concrete_functions[0])]
    del model
    assert [reference() for reference in references] == [None, None]


def test_a_bound_method_keeps_working(no_collector):
    method = Model().apply
    assert [method(f32(1)), method(ones(2)).sum()] == [2, 4]


def test_a_concrete_function_outlives_its_function():
    def make():
        w, v = f32(3), Variable(2.0)
        return function(lambda x: x * w * v).get_concrete_function(ArraySpec([]))

    concrete = make()
    gc.collect()
    assert concrete(1) == 6


def test_a_concrete_function_does_not_keep_an_outer_trace_alive():
    inner, kept = function(lambda x: x + 1), []

    @function
    def outer(x):
        kept.extend([inner.get_concrete_function(x), weakref.ref(x)])

    outer(f32(1))
    del outer
    gc.collect()
    assert kept[1]() is None
    assert kept[0](f32(1)) == 2


def test_history_keeps_no_argument_alive():
    f, references = function(lambda tree, n: tree["x"] * n), []
    for n in range(8):
        x = ones(n + 1)
        f({"x": x}, n)
        references.append(weakref.ref(x))
    del x
    gc.collect()
    assert [reference() for reference in references] == [None] * 8


def test_threads_that_make_one_request_get_one_object():
    f = function(lambda x: x + 1)
    assert len(set(in_threads(lambda _: f.get_concrete_function(ArraySpec([2])), 100))) == 1
    assert f.tracing_count == 1


def test_concurrent_calls_get_their_own_results(xla):
    shared, separate = function(lambda x: x * 2), function(lambda x, n: x * n)
    assert in_threads(lambda i: shared(f32(i)), 100) == list(range(0, 200, 2))
    assert in_threads(lambda i: separate(f32(1), float(i)), 100) == list(range(100))
    assert (shared.tracing_count, separate.tracing_count) == (1, 100)


@pytest.mark.parametrize("size", [1, 20_000])
def test_concurrent_updates_are_not_lost(size, xla):
    v = Variable(jnp.zeros(size))

    @function
    def increment():
        v.assign_add(1.0)

    def work(index):
        for _ in range(25):
            increment() if index else v.assign_add(1.0)

    in_threads(work, 8)
    assert set(v.numpy()) == {200}


def test_functions_that_call_each_other_do_not_deadlock_across_threads():
    both_tracing = threading.Barrier(2, timeout=30)

    def body(other, n):
        if n:
            both_tracing.wait()
        return other()(n - 1) + 1 if n else 0

    a, b = function(lambda n: body(lambda: b, n)), function(lambda n: body(lambda: a, n))
    assert in_threads(lambda index: (a, b)[index](1), 2) == [1, 1]


def test_traces_and_events_are_bounded_and_an_eviction_is_named():
    tracefn.config.max_cached_traces, tracefn.config.max_events = 3, 5
    f = function(lambda x, n: x * n)
    for n in (0.0, 1.0, 0.0, 2.0, 3.0):
        f(f32(1), n)
    assert (len(f.concrete_functions), len(f.events)) == (3, 5)
    f(f32(1), 0.0)
    assert f.tracing_count == 4  # It was in use, so another went first.
    f(f32(1), 1.0)
    assert last_causes(f) == [("evicted", "", "", "")]


def test_an_interrupted_trace_or_compile_leaves_the_function_usable():
    interruptions = ["trace", "compile"]

    def interrupt(stage):
        if interruptions[:1] == [stage]:
            interruptions.pop(0)
            raise KeyboardInterrupt

    f, x = function(lambda x: interrupt("trace") or x + 1), f32(1)
    with on_compile("started", lambda _: interrupt("compile")):
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                f(x)
    assert [f(x), f(x), f.compile_count] == [2, 2, 1]
