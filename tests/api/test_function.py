"""Calling and binding."""

import collections
import dataclasses
import functools
import inspect
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from support import assert_close, f32, i32, ones, storms_expected
from tracefn import ArraySpec, function

Point = collections.namedtuple("Point", "x y")


def test_works_as_a_call_and_as_a_decorator_with_or_without_options(xla):
    @function
    def bare(x):
        return x * 2

    @function(reduce_retracing=True)
    def with_options(x):
        return x * 2

    for doubled in (bare, with_options, function(lambda x: x * 2), function()(lambda x: x * 2)):
        assert isinstance(doubled, tracefn.Function)
        assert_close(doubled(f32([1, 2])), [2, 4])


@pytest.mark.parametrize("fn", [jnp.sum, jnp.tanh, jax.nn.relu, jnp.linalg.norm, jax.lax.neg, abs])
def test_wraps_library_functions(fn, xla):
    assert_close(function(fn)(f32([-1, 2])), fn(f32([-1, 2])))


def test_refuses_what_is_not_callable():
    with pytest.raises(TypeError, match="needs a callable, not 3"):
        function(3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"jit_compile": "yes"}, TypeError, "`jit_compile` must be True or False"),
        ({"dynamic": ("rat",)}, TypeError, "names `rat`.*Did you mean `rate`"),
        ({"dynamic": (1,)}, TypeError, "takes parameter names"),
        ({"donate_argnames": "z"}, TypeError, "`donate_argnames` names `z`"),
        ({"max_traces": -1}, ValueError, "from 0 up"),
        ({"pad": [0]}, ValueError, "positive sizes"),
        ({"pad": 16}, TypeError, "list of positive sizes"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        function(lambda x, rate: x, **options)


def test_side_effects_happen_only_while_tracing(xla):
    log = []

    def body(x):
        log.append(1)
        return x

    f = function(body)
    f(f32(1))
    f(f32(2))
    assert len(log) == 1
    assert f.python_function is body
    f.python_function(f32(1))
    assert len(log) == 2


def test_containers_keep_their_types_going_in_and_out(xla):
    seen = []

    @function
    def echo(tree):
        seen.extend([type(tree), type(tree[0]), type(tree[1]), type(tree[1]["p"])])
        return tree

    tree = [(f32(1),), {"p": Point(f32(2), [f32(3)])}]
    for _ in range(2):
        assert_close(echo(tree), tree)
    assert seen == [list, tuple, dict, Point]


def test_numbers_come_back_as_arrays_in_plain_containers_only(xla):
    @dataclasses.dataclass
    class Box:
        size: int

    f = function(lambda: (1, [2.5], {"a": True}, Box(3), None, "text", len, 2**70))
    for _ in range(2):
        one, (half,), flags, box, *others = f()
        assert [(x.dtype, x.item()) for x in (one, half, flags["a"])] == [
            (jnp.int32, 1),
            (jnp.float32, 2.5),
            (jnp.bool_, True),
        ]
        assert type(box.size) is int
        assert others == [None, "text", len, 2**70]


def test_a_helper_can_return_a_size_to_an_outer_trace(xla):
    twice = function(lambda x: 2 * x.shape[0])
    for outer in (function, jax.jit):
        assert outer(lambda x: jnp.zeros(twice(x)))(ones(3)).shape == (6,)


def test_an_object_that_hides_a_traced_value_is_refused():
    class Holder:
        def __init__(self, value):
            self.value = [value]

    with pytest.raises(TypeError, match="Holder that hides a traced value"):
        function(lambda x: Holder(x))(f32(1))
    with pytest.raises(TypeError, match="function that hides a traced value"):
        function(lambda x: lambda: x)(f32(1))


def test_functions_nest_with_jit_and_concrete_functions(xla):
    nothing = function(lambda x: None)
    innermost = function(lambda x: jnp.concatenate([x, x]))
    concrete = function(lambda x: x + 1).get_concrete_function(ArraySpec([4]))

    @function
    def middle(x):
        nothing(x)
        y = innermost(x)
        assert y.shape == (4,)
        return concrete(jax.jit(jnp.square)(y))

    assert_close(function(lambda x: middle(x))(f32([1, 2])), [2, 5, 2, 5])


def test_spellings_of_one_call_share_a_trace(xla):
    default = f32(3)

    @function
    def f(a, _, c=default, *, d=2):
        return a - _ * c + d

    a, b = f32(10), f32(1)
    for _ in range(2):
        results = [f(a, b), f(a, _=b), f(_=b, a=a), f(a, b, default), f(a, b, d=2, c=default)]
        assert results == [9] * 5
    assert f.tracing_count == 1


def test_keyword_order_neither_retraces_nor_misroutes(xla):
    seen = []

    @function
    def f(**kwargs):
        seen.append(len(kwargs))
        return kwargs["a"] - kwargs["b"]

    assert [f(b=f32(1), a=f32(5)), f(a=f32(7), b=f32(2)), f(b=f32(7), a=f32(2))] == [4, 5, -5]
    assert seen == [2]


def test_positional_containers_are_not_mistaken_for_keywords():
    f = function(lambda *args, **kwargs: len(args))
    x = f32(1)
    assert [f(x, k=x), f((x,), {"k": x}), f(x, k=x), f((x,), {"k": x})] == [1, 2, 1, 2]


def test_a_mutable_default_is_read_on_every_call():
    scales = [2.0]
    f = function(lambda x, scales=scales: x * scales[0])
    assert [f(f32(1)), f(f32(1))] == [2, 2]
    scales[0] = 3.0
    assert f(f32(1)) == 3


def _passes_through(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))


class _Adder:
    def __call__(self, left, right):
        return left + right

    def plain(self, left, right):
        return left + right

    @function
    def decorated(self, left, right):
        return left + right


def _add(left, right):
    return left + right


@storms_expected
@pytest.mark.parametrize(
    "make",
    [
        lambda: function(_add),
        lambda: function(_Adder()),
        lambda: function(_Adder().plain),
        lambda: _Adder().decorated,
        lambda: function(_passes_through(_add)),
        lambda: _passes_through(function(_add)),
        lambda: function(function(_add)),
    ],
)
def test_wrong_arguments_name_the_parameter(make):
    f, x = make(), f32(1)
    assert f(x, right=x) == 2
    with pytest.raises(TypeError, match=r"missing.*right"):
        f(x)
    with pytest.raises(TypeError, match="positional argument"):
        f(x, x, x)
    with pytest.raises(TypeError, match=r"multiple values.*left"):
        f(x, left=x)
    with pytest.raises(TypeError, match="rihgt"):
        f(x, x, rihgt=x)


def test_a_wrapper_that_changes_arguments_gets_them_as_they_were_spelled():
    def body(x, scale=1.0):
        return x * scale

    @functools.wraps(body)
    def with_other_default(*args, **kwargs):
        return body(*args, **{"scale": 5.0} | kwargs)

    @functools.wraps(_add)
    def with_first_given(*args):
        return _add(10.0, *args)

    f = function(with_other_default)
    assert [f(f32(1)), f(f32(1), scale=2.0), f(f32(1))] == [5, 2, 5]
    assert function(with_first_given)(f32(1)) == 11


def test_each_instance_has_its_own_function(xla):
    class Model:
        def __init__(self, scale):
            self.scale = scale

        @function
        def apply(self, x):
            return x * self.scale

    a, b = Model(2.0), Model(3.0)
    assert a.apply is a.apply
    assert a.apply is not b.apply
    assert [a.apply(f32(1)), a.apply(i32(1)), b.apply(f32(1)), Model.apply(b, f32(2))] == [
        2,
        2,
        3,
        6,
    ]
    assert (a.apply.tracing_count, b.apply.tracing_count) == (2, 1)
    assert list(inspect.signature(a.apply).parameters) == ["x"]


def test_static_and_class_methods_can_be_decorated():
    class Tools:
        offset = 5.0

        @staticmethod
        @function(input_signature=[ArraySpec([])])
        def double(x):
            return 2 * x

        @classmethod
        @function
        def shift(cls, x):
            return x + cls.offset

    assert [Tools.double(2), Tools().double(3), Tools.shift(f32(1))] == [4, 6, 6]
    Tools.offset = 7.0
    assert Tools().shift(f32(1)) == 8


def test_wraps_an_lru_cache():
    assert function(functools.lru_cache(lambda n: jnp.full(2, n).shape[0] * n))(4) == 8


def test_partials_bind_arrays_callables_and_overridable_keywords(xla):
    f = function(functools.partial(lambda a=3, b=4: a + b, b=6))
    assert [f(), f(b=8)] == [9, 11]
    g = function(functools.partial(lambda op, w, x: op(w, x), jnp.multiply, f32([1, 2])))
    assert_close(g(f32(3)), [3, 6])


@pytest.mark.parametrize(
    "mutate",
    [
        lambda t: t["rows"].append([]),
        lambda t: t["rows"][0].reverse(),
        lambda t: t["rows"][0].__setitem__(0, t["rows"][0][0] + 1),
        lambda t: t["rows"][1].append(t["rows"][0].pop()),
        lambda t: t.pop("n"),
        lambda t: t.update(n=2),
        lambda t: t.update(extra=None),
    ],
)
def test_mutating_an_argument_raises_and_leaves_it_alone(mutate):
    def update(tree):
        mutate(tree)

    tree = {"rows": [[f32(1), f32(2)], []], "n": 1}
    with pytest.raises(ValueError, match=r"`update` changes its argument `tree"):
        function(update)(tree)
    assert tree == {"rows": [[1, 2], []], "n": 1}


def test_mutating_a_copy_is_fine():
    @function
    def f(items):
        items = list(items)
        items.append(items[0] + 1)
        return items

    assert f([f32(1)]) == [1, 2]


def test_recursion_on_python_values_unrolls(xla):
    @function
    def even(n, x):
        return x if n == 0 else odd(n - 1, x + 1)

    def odd(n, x):
        return -x if n == 0 else even(n - 1, x + 1)

    assert [even(6, f32(0)), even(5, f32(0))] == [6, -5]


def test_recursion_on_an_array_raises_and_leaves_the_function_usable():
    @function
    def countdown(n):
        return n if n <= 0 else countdown(n - 1)

    with pytest.raises(RecursionError, match="same signature"):
        countdown(i32(3))
    assert countdown(3) == 0


def test_clone_keeps_name_and_options_but_no_traces():
    @function(input_signature=[ArraySpec([])], jit_compile=False)
    def original(x):
        return x + 1

    original(1)
    same, other = original.clone(), original.clone(python_function=lambda x: x + 2)
    for copy in (same, other):
        assert (copy.__name__, copy.jit_compile, copy.tracing_count) == ("original", False, 0)
        assert copy.input_signature == (ArraySpec([]),)
    assert [same(1), other(1)] == [2, 3]


def test_decorate_replaces_the_body_until_the_first_trace():
    f = function(lambda x: x + 1)
    f.decorate(lambda body: lambda x: 10 * body(x))
    assert f(f32(1)) == 20
    with pytest.raises(ValueError, match="has been traced"):
        f.decorate(lambda body: body)


def test_exit_callbacks_run_in_order_once_per_trace():
    order = []

    @function
    def inner(x):
        tracefn.on_trace_exit(lambda: order.append("inner"))
        return x

    @function
    def outer(x):
        tracefn.on_trace_exit(lambda: order.append("first"))
        inner(x)
        tracefn.on_trace_exit(lambda: order.append("second"))

    outer(f32(1))
    outer(f32(2))
    assert order == ["inner", "first", "second"]
    outer(i32(1))
    assert order == ["inner", "first", "second"] * 2
    with pytest.raises(RuntimeError, match="only while"):
        tracefn.on_trace_exit(print)


def test_keeps_the_name_docstring_and_signature():
    def body(x: int, /, y=2, *, z) -> int:
        """Adds."""

    f = function(body)
    assert (f.__name__, f.__doc__) == ("body", "Adds.")
    assert inspect.signature(f) == inspect.signature(body)


def test_refuses_generators_and_coroutines():
    def generator():
        yield

    async def coroutine():
        pass

    for fn in (generator, coroutine, functools.partial(generator)):
        with pytest.raises(TypeError, match="generator or a coroutine"):
            function(fn)


def test_dynamic_numbers_do_not_retrace_and_stay_weakly_typed(xla):
    f = function(lambda x, opts, n: x[:n] * opts["lr"], dynamic="opts")
    x = ones(3, dtype="bfloat16")
    results = [f(x, {"lr": lr}, 2) for lr in (0.5, 2.0, 4.0, 8.0, 16.0, 32.0)]
    assert [result.tolist()[0] for result in results] == [0.5, 2, 4, 8, 16, 32]
    assert results[-1].dtype == jnp.bfloat16
    assert f.tracing_count == 1


def test_a_donated_argument_is_consumed_and_its_reuse_names_the_call():
    @function(donate_argnames="state")
    def step(state, x):
        return {"w": state["w"] + x}

    x = ones(3)
    old = step({"w": ones(3)}, x)
    new = step(old, x)  # the donating call
    assert old["w"].is_deleted()
    assert not x.is_deleted()
    assert_close(new["w"], [3, 3, 3])
    with pytest.raises(Exception, match=r"`state\['w'\]` was deleted.*`step`.*the donating call"):
        step(old, x)


@function(dynamic=("scale",))
def _importable(x, scale):
    return x * scale


def test_pickles_with_its_name_and_options():
    assert pickle.loads(pickle.dumps(_importable)) is _importable
    copy = pickle.loads(pickle.dumps(function(_add, jit_compile=False, dynamic="right")))
    assert (copy.__name__, copy.jit_compile) == ("_add", False)
    assert [copy(f32(1), 2.0), copy(f32(1), 3.0), copy.tracing_count] == [3, 4, 1]


def test_tracebacks_hold_only_the_users_frames():
    @function
    def broken(x):
        return x + jnp.ones(7)

    with pytest.raises(TypeError) as caught:
        broken(ones(3))
    assert {str(entry.path) for entry in caught.traceback} == {__file__}
    assert caught.traceback[-1].name == "broken"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, n: jnp.zeros(n), r"takes a shape from a traced value.*depends on `n`.*Python"),
        (lambda x, n: float(x.sum()), r"as a Python number.*depends on `x`.*Keep it an array"),
        (lambda x, n: np.sin(x), r"passes a traced value to NumPy.*`x`.*jax.numpy"),
        (lambda x, n: [0, 1][n], r"as a Python int.*`n`"),
        (lambda x, n: x[x > 0], r"traced mask.*jnp.where"),
    ],
)
def test_misused_traced_values_name_the_parameter_the_line_and_the_way_out(body, message):
    with pytest.raises(
        (TypeError, IndexError), match=r"at line \d+ \(`\(lambda.*" + message
    ) as caught:
        function(body)(ones(2), i32(1))
    assert __file__ not in str(caught.value)


def test_importing_starts_no_backend_and_loads_no_notebook_or_flax_code():
    script = (
        "import sys, jax; from tracefn import *; jax.config.update('jax_num_cpu_devices', 3);"
        "print(len(jax.devices('cpu')), {'IPython', 'flax'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "3 set()\n", result.stderr


def test_every_public_name_loads():
    assert [name for name in dir(tracefn) if getattr(tracefn, name) is None] == []
    assert {"function", "save", "disk_cache"} <= set(dir(tracefn))


def test_settings_check_their_names_and_values():
    with pytest.raises(AttributeError, match="Did you mean `max_events`"):
        tracefn.config.max_event = 3
    with pytest.raises(TypeError, match="True or False"):
        tracefn.config.jit_compile = 0
    with pytest.raises(ValueError, match="at least 1"):
        tracefn.config.max_cached_traces = 0


class Notes:
    def __init__(self, source):
        self.items, self.source = [], source


def test_a_set_that_the_body_made_is_a_new_one_on_every_call(xla):
    f = function(lambda x: (x, marks := {0}, marks))
    for _ in range(3):
        _, marks, same = f(ones(2))
        assert marks == {0} and same is marks
        marks.add(1)
    assert f.tracing_count == 1


def test_a_body_that_returns_a_new_object_runs_on_each_call():
    f = function(lambda x: (x + 1, first := Notes(None), Notes(first)))
    with pytest.warns(tracefn.RetracingWarning, match="returns a new Notes"):
        results = [f(ones(2)) for _ in range(3)]
    assert all(second.source is first for _, first, second in results)
    assert (len({first for _, first, _ in results}), f.compile_count) == (3, 1)


def test_a_result_that_was_there_before_or_is_kept_stays_that_object():
    earlier, cached = Notes(None), functools.cache(lambda: Notes(None))
    f = function(lambda x: (earlier, cached()))
    assert [f(ones(2)) for _ in range(3)] == [(earlier, cached())] * 3


@pytest.mark.parametrize("make", [lambda x: reversed(x.shape), lambda x: (n for n in x.shape)])
@pytest.mark.filterwarnings("ignore:Python iterable type:DeprecationWarning")
@storms_expected
def test_an_iterator_that_the_body_made_is_not_used_up_by_an_earlier_call(make):
    f = function(make)
    assert [list(f(ones(2))) for _ in range(3)] == [[2]] * 3


@pytest.mark.parametrize("unbinding", [functools.partial, staticmethod])
def test_a_body_that_python_does_not_bind_gets_just_the_given_arguments(unbinding):
    def body(first, x=1.0):
        return abs(x)

    class Holder:
        f = function(unbinding(body))

    assert Holder.f(Holder(), f32(-3)) == 3
    assert Holder().f(7) == 1


def test_a_second_general_trace_is_kept_even_if_the_limit_is_one(monkeypatch):
    monkeypatch.setattr(tracefn.config, "max_cached_traces", 1)
    specs = [ArraySpec((None,))] * 2
    f = function(lambda a, b: a.sum() + b.sum(), input_signature=specs, max_traces=5)
    assert [f(ones(2), ones(2)), f(ones(2), ones(3))] == [4, 5]


def test_jit_returns_a_number_in_a_field_as_an_array_also_when_run_eagerly():
    point = jax.tree_util.register_dataclass(dataclasses.make_dataclass("Point", ["x"]))
    with tracefn.run_eagerly():
        assert isinstance(tracefn.jit(lambda: point(1.0))().x, jax.Array)


@storms_expected
def test_a_generator_that_the_body_made_is_new_on_each_call():
    f = function(lambda: np.random.default_rng(0))
    assert len({f().random() for _ in range(3)}) == 1


def test_a_static_methods_control_flow_is_converted():
    assert function(staticmethod(lambda x: x if x > 0 else -x))(jnp.float32(-2)) == 2
