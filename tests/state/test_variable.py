"""Reading, writing and creating Variables."""

import copy
import pickle
import signal
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.experimental import io_callback

import tracefn
from support import (
    IS_OLD_JAX,
    assert_close,
    f32,
    i32,
    last_causes,
    ones,
    storms_expected,
    xla_compiles,
)
from tracefn import ArraySpec, Variable, function

USES = [
    lambda v: 2 * v + v / 4 - 1 - (3 - v) ** 2 % 5 // 1,
    lambda v: (v @ v.T, -v, abs(v), v > 2, v == 2, v >= 2, ones(2, 2) * v, np.ones(2) + v),
    lambda v: (v[0], v[:, 1], v[i32(1), ::-1], v.at[0].set(9), ones(2, 2).at[0].add(v[0])),
    lambda v: (v.sum(), v.mean(axis=0), v.reshape(4), v.astype("int32"), len(v), v.ndim, v.size),
    lambda v: (jnp.sin(v), jnp.sum(v), jnp.dot(v, v), jnp.where(v > 1, v, 0), jnp.asarray(v)),
    lambda v: (jnp.stack([v, v]), jnp.concatenate([v, v]), jnp.einsum("ij,jk", v, v)),
    lambda v: (jnp.zeros_like(v), jnp.reshape(v, -1), jnp.linalg.norm(v), jnp.array(v), jnp.shape(v)),
    lambda v: (jax.nn.relu(v), jax.nn.sigmoid(v), jax.nn.softmax(v), jnp.transpose(v), list(v)),
    lambda v: (jnp.take(v, 1), jnp.clip(v, 2, 3), jnp.maximum(v, 2), jnp.broadcast_to(v, (2, 2, 2))),
]  # fmt: skip


@pytest.mark.parametrize("use", USES)
def test_works_wherever_an_array_does(use):
    array = f32([[1, 2], [3, 4]])
    v = Variable(array)
    expected = use(array)
    for result in (use(v), function(use)(v), function(lambda: use(v))()):
        assert_close(result, expected)


def test_each_call_reads_the_current_value_through_any_nesting(xla):
    v, index = Variable([1.0, 2.0]), Variable(0)
    inner = function(lambda: jax.jit(lambda: v[index] * 2)())
    outer = function(lambda: inner() + 1)
    assert [outer(), outer()] == [3, 3]
    v.assign([5, 7])
    index.assign_add(1)
    assert (outer(), outer.tracing_count, inner.tracing_count) == (15, 1, 1)


def test_assignments_persist_and_return_the_new_value(xla):
    f, v = function(lambda v: (v.assign(v * 2), v.assign_add(3), v.assign_sub(1))), Variable(1.0)
    assert [f(v), f(v), v.numpy()] == [(2, 5, 4), (8, 11, 10), 10]
    with pytest.raises(AttributeError, match="assign"):
        f(f32(1))
    assert f.tracing_count == 2


def test_a_list_of_traced_values_can_be_added():
    v = Variable([1.0, 2.0])
    assert function(lambda x: v.assign_add([x, -x]))(f32(1)).tolist() == [2, 1]


def test_an_initial_int_does_not_wrap_when_its_dtype_is_narrowed():
    with pytest.raises(OverflowError, match="does not fit in int32"):
        Variable(np.array([2**40]), dtype=np.int64)


def test_a_variable_whose_array_was_deleted_can_be_shown():
    v = Variable(ones(2))
    v.read_value().delete()
    assert repr(v).endswith("= deleted>")


def test_reads_and_writes_follow_program_order(xla):
    v = Variable(1.0)
    read = function(lambda: v + 1)

    @function
    def f():
        before = read()
        v.assign_add(2)
        return before

    assert (f(), v.numpy()) == (2, 3)


def test_writes_work_inside_branches_and_loops(xla):
    v, tests = Variable(0), Variable(0)
    add = function(lambda n: v.assign_add(n))

    @function
    def f(flag, xs):
        lax.cond(flag, lambda: v.assign(100), lambda: v.read_value())
        _, seen = lax.scan(lambda c, x: (c, add(x)), 0, xs)
        lax.while_loop(lambda _: (tests.assign_add(1) > 0) & (v % 5 != 0), lambda _: add(1), 0)
        return seen

    assert (f(np.False_, i32([1, 2])).tolist(), v.numpy(), tests.numpy()) == ([1, 3], 5, 3)
    assert (f(np.True_, i32([1, 3])).tolist(), v.numpy(), tests.numpy()) == ([101, 104], 105, 5)


def test_variables_key_on_type_and_each_gets_its_own_updates(xla):
    f = function(lambda v: v.assign_add(1))
    a, b = Variable(1.0), Variable(10.0)
    assert [f(a), f(b), f(a), f(b), f.tracing_count] == [2, 11, 3, 12, 1]
    f(Variable(1)), f(Variable([1.0]))
    assert f.tracing_count == 3


@pytest.mark.parametrize("relaxes", [False, True])
def test_aliases_see_each_write_and_are_part_of_the_key(relaxes, xla):
    @function(reduce_retracing=relaxes)
    def f(a, b):
        a.assign_add(1)
        return b + 0

    v, w = Variable(1.0), Variable(10.0)
    assert [f(v, v), f(v, w), f(v, v), f(v, w)] == [2, 10, 4, 10]
    aliases = [[s.alias_id for s in c.structured_input_signature[0]] for c in f.concrete_functions]
    assert aliases == [[0, 0], [0, 1]]
    assert [cause[:2] for cause in last_causes(f)] == [("aliasing", "b")]


@pytest.mark.parametrize("captured_first", [True, False])
def test_a_variable_may_be_passed_and_captured(captured_first, xla):
    v, w = Variable(0.0), Variable(0.0)

    @function
    def f(passed):
        passed.assign_add(1)
        return v.assign_add(10)

    order = [v, w, v, w] if captured_first else [w, v, w, v]
    assert [f(x) for x in order] == ([11, 21, 32, 42] if captured_first else [10, 21, 31, 42])
    assert w.numpy() == 2


@pytest.mark.parametrize("size", [2, 50_000])
def test_snapshots_are_never_changed_by_later_updates(size, xla):
    initial = ones(size)
    v = Variable(initial)
    step = function(lambda: (v.assign_add(1), None)[1])
    returned = function(lambda: v)
    snapshots = [initial]
    for take in (
        v.read_value,
        v.numpy,
        returned,
        lambda: np.asarray(v),
        lambda: jnp.asarray(v),
        lambda: v[...],
    ):
        step(), step()
        snapshots.append(take())
    step(), step()
    assert [float(snapshot[0]) for snapshot in snapshots] == [1, 3, 5, 7, 9, 11, 13]
    assert isinstance(snapshots[3], jax.Array)


def test_a_large_variable_is_updated_in_place_and_a_read_only_one_is_not_copied():
    v, fixed = Variable(ones(50_000)), Variable(ones(50_000))

    @function
    def step():
        v.assign(v.at[0].add(fixed[0]))

    def addresses():
        return [variable._value.unsafe_buffer_pointer() for variable in (v, fixed)]

    step(), step()
    before = addresses()
    for expected in (4, 5, 6):
        step()
        assert v[0] == expected
        assert addresses() == before


def test_an_interrupt_never_loses_a_value():
    v = Variable(jnp.zeros(200_000))
    step = function(lambda: (v.assign_add(1), None)[1])
    step(), step()
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in range(1, 150):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay * 7e-6)
                while True:
                    step()
            except KeyboardInterrupt:
                assert v[0] == v[-1] >= 2
    finally:
        signal.signal(signal.SIGALRM, earlier)


class Lazy:
    """Creates its Variables on first use."""

    def __init__(self, make):
        self.make, self.v, self.runs = make, None, 0

    def __call__(self, x):
        self.runs += 1
        if self.v is None:
            self.v = self.make(x)
        return self.v * x


def _under_init_scope(_):
    with tracefn.init_scope():
        value = jnp.ones(()) * 2
        assert float(value) == 2
    return Variable(value)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: Variable(2.0),
        lambda x: Variable(lambda: jnp.ones(()) * 2),
        lambda x: Variable(jnp.sqrt(jnp.full((), 4.0))),
        lambda x: Variable(Variable(lambda: jnp.ones(())) + 1),
        lambda x: Variable(2 * x),
        _under_init_scope,
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_the_first_trace_may_create_variables(make, nested, xla):
    lazy = Lazy(make)
    inner = function(lazy)
    f = function(lambda x: inner(x)) if nested else inner
    assert [f(f32(1)), f(f32(3))] == [2, 6]
    assert (f.tracing_count, lazy.runs, lazy.v.numpy()) == (2, 2, 2)
    assert last_causes(f)[0][0] == "variables_created"


def test_the_first_call_runs_once_though_the_body_is_traced_twice(xla):
    made = {}

    @function
    def f(x):
        if not made:
            made["v"] = Variable(lambda: jnp.zeros(()))
        return made["v"].assign_add(x)

    assert [f(f32(1)), f(f32(1))] == [1, 2]


def test_variables_can_be_created_inside_loops_and_gradients(xla):
    looped, differentiated = (Lazy(lambda x: Variable(lambda: jnp.full((), 2.0))) for _ in range(2))

    @function
    def f(x):
        return lax.scan(lambda c, _: (looped(c), None), x, length=2)[0] + jax.grad(differentiated)(
            x
        )

    assert f(f32(1)) == 6


def test_creating_one_later_raises_whether_or_not_it_is_stored():
    with pytest.raises(ValueError, match=r"creates Variable `v` at line .*Create it once"):
        function(lambda: Variable(1.0, name="v") + 1)()
    lazy = Lazy(lambda x: Variable(1.0))
    f = function(lambda x: lazy(x) if x.ndim else x)
    f(f32(1))
    with pytest.raises(ValueError, match="after its first trace"):
        f(ones(2))


def test_a_failed_first_trace_creates_no_variable():
    lazy = Lazy(lambda x: Variable(2 * x))
    f = function(lambda x, n: lazy(x) * (1 / n))
    with pytest.raises(ZeroDivisionError):
        f(f32(1), 0)
    assert f(f32(3), 1) == 18


def test_a_request_initialises_variables_unless_they_need_an_argument():
    independent = Lazy(lambda x: Variable(lambda: jnp.ones(x.shape) * 2))
    concrete = function(independent).get_concrete_function(ArraySpec([]))
    assert (independent.v.numpy(), concrete(3)) == (2, 6)
    for argument in (ArraySpec([]), f32(1)):
        with pytest.raises(ValueError, match="starts from the argument `x`"):
            function(Lazy(lambda x: Variable(2 * x))).get_concrete_function(argument)


@pytest.mark.parametrize(("initial", "computations"), [(lambda: jnp.ones(()) * 7, 1), (7.0, 0)])
def test_pending_variables_are_initialised_in_one_computation(initial, computations):
    layers = [function(Lazy(lambda x: Variable(initial))) for _ in range(3)]
    with xla_compiles() as compiled:
        assert function(lambda x: sum(layer(x) for layer in layers))(f32(1)) == 21
    assert compiled.count("jit(initialize_variables)") == computations


@pytest.mark.parametrize("initial", [3.0, lambda: jnp.full((), 3.0)])
def test_a_value_assigned_under_init_scope_is_not_overwritten(initial, xla):
    def make(_):
        v = Variable(initial)
        with tracefn.init_scope():
            v.assign(10)
        return v

    inner = function(Lazy(make))
    assert function(Lazy(make))(f32(1)) == function(lambda x: inner(x))(f32(1)) == 10


def test_an_initialization_function_gives_the_values_later():
    lazy = Lazy(lambda x: (Variable(2.0, name="w"), Variable(3 * x))[0])
    f = function(lazy)
    initialize = f.get_initialization_function(f32(1))
    for read in (lazy.v.read_value, lambda: f(f32(1))):
        with pytest.raises(ValueError, match=r"Variable `w` \(f32\[\]\) has no value yet"):
            read()
    initialize()
    assert f(f32(3)) == 6
    with pytest.raises(RuntimeError, match="has been used"):
        f.get_initialization_function(f32(1))


def test_a_concrete_function_lists_its_variables_also_from_cached_inner_calls():
    frozen, lazy = Variable(1.0, trainable=False), Lazy(lambda x: Variable(2.0))
    inner = function(lambda: frozen + 0)
    inner()
    concrete = function(lambda x: lazy(x) + inner()).get_concrete_function(f32(1))
    assert {id(v) for v in concrete.variables} == {id(frozen), id(lazy.v)}
    assert [id(v) for v in concrete.trainable_variables] == [id(lazy.v)]


def test_name_scopes_prefix_names():
    def make(_):
        with tracefn.name_scope("enc"):
            return Variable(1.0, name="w")

    lazy = Lazy(make)
    function(lazy)(f32(1))
    assert [lazy.v.name, make(None).name, make(None).name] == ["enc/w"] * 3


def test_a_creator_scope_intercepts_each_creation_once(xla):
    seen = []

    def doubling(next_creator, **kwargs):
        seen.append(kwargs["name"])
        return next_creator(**kwargs | {"initial_value": 2 * kwargs["initial_value"]})

    f = function(Lazy(lambda x: Variable(2.0, name="w")))
    with tracefn.variable_creator_scope(doubling):
        assert f(f32(1)) == 4
    with tracefn.variable_creator_scope(lambda next_creator, **kwargs: "stand-in"):
        assert Variable(1.0) == "stand-in"
    assert seen == ["w"]


def test_init_scope_runs_at_once_and_only_while_tracing():
    v = Variable(0)

    @function
    def f():
        with tracefn.init_scope():
            assert int(v.assign_add(1)) == 1

    f(), f()
    assert v.numpy() == 1


def test_plain_jit_and_vmap_work_or_raise_and_never_go_stale(xla):
    v = Variable(1.0, name="v")
    read, write = function(lambda x: x * v), function(lambda x: v.assign_add(x))
    x = f32(1)
    read(x), read(x), write(f32(0)), write(f32(0))
    for staged in (
        jax.jit(read),
        jax.jit(lambda _: read(x)),
        jax.jit(write),
        jax.jit(lambda x: x * v),
    ):
        with pytest.raises(
            TypeError, match=r"Variable `v` is used under plain `jax.jit`.*tracefn.function"
        ):
            staged(x)
    with pytest.raises(TypeError, match=r"Variable `v` cannot store.*jax.vmap"):
        jax.vmap(write)(ones(2))
    assert (jax.vmap(read)(ones(2)).tolist(), jax.grad(read)(x), v.numpy()) == ([1, 1], 1, 1)
    jax.grad(write)(x)
    assert v.numpy() == 2


def test_a_body_that_tells_passed_variables_apart_sees_the_real_ones(xla):
    bias, kernel = Variable(1.0, name="bias"), Variable(2.0, name="kernel")
    rates = {bias: 10.0, kernel: 100.0}
    by_name = function(lambda v: v * ("kernel" in v.name))
    by_identity = function(lambda v: v * rates[v] * (1 if v is bias else -1))
    for _ in range(2):
        assert [f(v) for f in (by_name, by_identity) for v in (bias, kernel)] == [0, 2, 10, -200]


def test_one_whose_array_was_donated_says_so():
    initial = ones(2)
    v = Variable(initial, name="v")
    read = function(lambda: v + 1)
    read(), function(lambda x: x + 1, donate_argnames="x")(initial)
    for use in (read, v.numpy):
        with pytest.raises(ValueError, match=r"Variable `v` shared its array.*donated"):
            use()


def test_a_model_that_is_made_anew_may_build_its_variables_again():
    model = Lazy(lambda x: Variable(2.0))
    f = function(lambda x: model(x))
    assert f(f32(1)) == 2
    model = Lazy(lambda x: Variable(5.0))
    assert f(f32(1)) == 5


@pytest.mark.quick
def test_a_checkpoint_cannot_repeat_a_write_or_see_a_later_one():
    v = Variable(2.0, name="v")

    def reads(x):
        return jax.checkpoint(lambda x: jnp.sin(x * v))(x)

    def writes_inside(x):
        return jax.checkpoint(lambda x: (v.assign_add(1), x * x)[1])(x)

    def writes_later(x):
        return (reads(x), v.assign(10.0))[0]

    for loss in (writes_inside, writes_later):
        expected = r"Variable `v` is used inside `jax.checkpoint`|needs JAX 0.10.2 or later"
        with pytest.raises((TypeError, NotImplementedError), match=expected):
            function(jax.grad(loss))(f32(0))
    if not IS_OLD_JAX:
        assert function(lambda x: v.assign_add(jax.grad(reads)(x)))(f32(0)) == 4


def test_recreating_a_variable_is_seen():
    v = Variable(1.0)
    f = function(lambda: v + 0)
    assert f() == 1
    v = Variable(5.0)
    assert f() == 5


@pytest.mark.parametrize("value", [ones(3), ones(2, dtype="int32"), 1.0, "text", [[1, 2]]])
def test_a_wrong_assignment_names_the_variable_and_both_types(value):
    v = Variable([1.0, 2.0], name="v")
    for assign in (v.assign, lambda value: function(lambda: v.assign(value))()):
        with pytest.raises(TypeError, match=r"Variable `v` expected f32\[2\], but received"):
            assign(value)
    assert v.numpy().tolist() == [1, 2]


def test_operators_that_would_not_update_it_raise():
    v = Variable([1])
    with pytest.raises(TypeError, match="assign_add"):
        v += 1
    with pytest.raises(TypeError, match=r"v.assign\(v.at"):
        v[0] = 1
    with pytest.raises(TypeError, match=r"expected i32\[1\], but received float 0.5"):
        v.assign_add(0.5)
    with pytest.raises(TypeError, match="needs an array"):
        Variable("text")


def test_it_can_hold_a_prng_key(xla):
    key = Variable(jax.random.key(0))

    @function
    def draw():
        following, used = jax.random.split(key.read_value())
        key.assign(following)
        return jax.random.normal(used)

    assert len({float(draw()) for _ in range(3)}) == 3


def test_prints_copies_and_pickles_by_value():
    source = np.array([1.0, 2.0], np.float32)
    v = Variable(source, name="w", trainable=False)
    source[0] = 9
    assert repr(v) == "<Variable w: f32[2], not trainable = [1. 2.]>"
    long = Variable(np.arange(20) / 3, name="long")
    assert repr(long) == "<Variable long: f32[20] = [0. 0.3333 0.6667 ... 5.6667 6. 6.3333]>"
    for other in (copy.deepcopy(v), pickle.loads(pickle.dumps(v))):
        other.assign_add(1)
        assert (other.name, other.numpy().tolist(), v.numpy().tolist()) == ("w", [2, 3], [1, 2])


SLOTS = st.integers(0, 3)
STATEMENTS = st.recursive(
    st.tuples(st.sampled_from(["read", "add", "copy"]), SLOTS, SLOTS),
    lambda inner: st.tuples(
        st.sampled_from(["call", "cond", "scan", "while"]),
        SLOTS,
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=6,
)


def run_model(program, cells, total):
    for kind, slot, rest in program:
        if kind == "read":
            total = (3 * total + cells[slot][0]) % 1009
        elif kind in ("add", "copy"):
            cells[slot][0] = (cells[rest][0] + 1 + cells[slot][0] * (kind == "add")) % 1009
        else:
            repeats = {
                "call": 1,
                "cond": cells[slot][0] % 2,
                "scan": 2,
                "while": cells[slot][0] % 3,
            }
            for _ in range(repeats[kind]):
                total = run_model(rest, cells, total)
    return total


def run_traced(program, variables, total):
    for kind, slot, rest in program:
        v = variables[slot]

        def block(total, rest=rest):
            return run_traced(rest, variables, total)

        if kind == "read":
            total = (3 * total + v) % 1009
        elif kind in ("add", "copy"):
            v.assign((variables[rest] + 1 + v * (kind == "add")) % 1009)
        elif kind == "call":
            total = function(lambda vs, t, rest=rest: run_traced(rest, vs, t))(variables, total)
        elif kind == "cond":
            total = lax.cond(v % 2 == 1, block, lambda t: t, total)
        elif kind == "scan":
            total = lax.scan(lambda t, _, block=block: (block(t), None), total, length=2)[0]
        else:
            total = lax.fori_loop(0, v % 3, lambda _, t, block=block: block(t), total)
    return total


@storms_expected
@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(
    st.lists(STATEMENTS, min_size=1, max_size=4),
    st.lists(st.tuples(SLOTS, SLOTS), min_size=2, max_size=2),
)
def test_random_programs_match_a_plain_model(program, calls):
    variables, cells = [Variable(n) for n in (1, 2, 3, 4)], [[n] for n in (1, 2, 3, 4)]
    f = function(lambda a, b: run_traced(program, [a, b, variables[0], variables[1]], jnp.int32(0)))
    for compiled in (True, False):
        f.jit_compile = compiled
        for a, b in calls:
            expected = run_model(program, [cells[a], cells[b], cells[0], cells[1]], 0)
            assert f(variables[a], variables[b]) == expected
            assert [v.numpy() for v in variables] == [cell[0] for cell in cells]


@pytest.mark.parametrize(
    "set_up",
    [
        "s.key, part = jax.random.split(s.key); s.w = Variable(jax.random.normal(part, (2,)))",
        "s.w = Variable(jnp.zeros(2)); s.w.assign(x * 10)",
        "s.w = Variable(x); s.mean = x * 3",
        "s.w = Variable(x); s.made.assign_add(1)",
        "s.w = Variable(x); return x * 7",
        "s.w = Variable(x); s.mean = jnp.cumsum(x); s.made = s.mean + 1",
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_call_that_creates_variables_does_all_else_that_python_does(set_up, is_nested, xla):
    names = {"jax": jax, "jnp": jnp, "Variable": Variable, "__name__": "__main__"}
    exec(
        "class Layer:\n"
        " def __init__(s): s.w, s.key, s.mean, s.made = None, jax.random.key(0), jnp.zeros(2), Variable(0)\n"
        f" def run(s, x):\n  if s.w is None: {set_up}\n"
        "  s.w.assign_add(x)\n"
        "  return s.w * x - s.mean + s.made + jax.random.normal(s.key)",
        names,
    )
    plain, inner = names["Layer"]().run, function(names["Layer"]().run)
    ours = function(lambda x: inner(x)) if is_nested else inner
    for step in range(1, 4):
        assert_close(ours(jnp.full(2, step * 1.0)), plain(jnp.full(2, step * 1.0)))


def test_a_block_that_creates_a_variable_may_set_an_array_too():
    holder = types.SimpleNamespace(w=None)

    @function
    def masked(x):
        if holder.w is None:
            holder.w, holder.mask = Variable(2.0), jnp.tril(jnp.ones((2, 2)))
        return holder.w * holder.mask @ x

    assert [masked(f32([1, 1])).tolist() for _ in range(3)] == [[2, 4]] * 3


def test_a_block_that_a_scan_would_repeat_raises_and_creates_nothing():
    made = []

    def add(_, x):
        if not made:
            made.append(Variable(0.0))
            made[0].assign(0.0)
        return None, made[0].assign_add(x)

    with pytest.raises(ValueError, match="does more than create Variables"):
        function(lambda xs: jax.lax.scan(add, None, xs)[1])(f32([1, 2, 3]))
    assert made == []


def test_an_initial_values_callback_runs_once():
    made, calls = [], []

    def draw():
        calls.append(None)
        return np.float32(len(calls))

    @function
    def read():
        if not made:
            made.append(Variable(io_callback(draw, jax.ShapeDtypeStruct((), "float32"))))
        return made[0] + 0

    assert (read(), read(), len(calls)) == (1, 1, 1)


@pytest.mark.parametrize("splits_a_key", [False, True])
def test_variables_that_are_created_under_a_gradient(splits_a_key):
    layer = types.SimpleNamespace(w=None, key=jax.random.PRNGKey(0))

    def loss(x):
        if layer.w is None:
            layer.w = Variable(jnp.ones(2))
            if splits_a_key:
                layer.key = jax.random.split(layer.key)[0]
        return (layer.w * x).sum()

    step = function(tracefn.grad(loss, lambda: layer.w))
    assert [step(f32([1, 2])).tolist() for _ in range(2)] == [[1, 2]] * 2
    assert (bool(layer.key.any()), step.compile_count > 1) == (splits_a_key, splits_a_key)


def test_a_call_that_only_creates_variables_compiles_once():
    made, scale = [], Variable(2.0)

    @function
    def step(x):
        if not made:
            made.append(Variable(x * scale))
        return made[0].assign_add(x)

    assert [step(f32(1)) for _ in range(3)] == [3, 4, 5]
    assert (step.tracing_count, step.compile_count) == (2, 1)


@pytest.mark.parametrize("value", [3_000_000_000, [2**40], np.array([-(2**40), 0])])
def test_an_int_that_does_not_fit_is_refused(value):
    with pytest.raises(OverflowError, match="does not fit in int32"):
        Variable(value)


def test_copying_one_in_a_body_says_what_to_do():
    v = Variable(1.0)
    with pytest.raises(TypeError, match="Use its `read_value"):
        function(lambda: copy.copy(v) + 0)()


class Scaled:
    """A layer whose block does more than create its Variable."""

    w = None

    def __call__(self, x):
        if self.w is None:
            self.w = Variable(0.0)
            self.w.assign(3.0)
        return x * self.w


def test_all_of_a_creating_block_happens_after_a_failure_in_a_loop_and_under_a_gradient():
    layer = Scaled()
    f = function(lambda x, y: layer(x) + y)
    with pytest.raises(TypeError):
        f(f32([1, 1]), f32([1, 1, 1]))
    assert f(f32([1, 1]), f32(0)).tolist() == [3, 3]
    layer = Scaled()

    def total(xs):
        result = 0.0
        for x in xs:
            result = result + layer(x)
        return result

    assert function(total)(f32([1, 1, 1])) == 9
    layer = Scaled()
    step = function(tracefn.value_and_grad(lambda x: layer(x), lambda: layer.w))
    assert [step(f32(2)) for _ in range(2)] == [(6, 2)] * 2


def test_a_creating_block_that_cannot_happen_whole_raises_and_can_be_tried_again():
    layer = Scaled()
    f = function(lambda x: layer(x))
    with pytest.raises(ValueError, match="Call the Function once first"):
        f.get_concrete_function(f32(1))
    with pytest.raises(ValueError, match="in a branch or loop that is decided at run time"):
        function(lambda x: layer(x) if x > 0 else x)(f32(1))
    assert (layer.w, f(f32(1))) == (None, 3)


def test_a_name_scope_as_a_decorator_nests_in_the_scope_of_each_call():
    make = tracefn.name_scope("inner")(lambda: tracefn.Variable(0.0, name="w"))
    with tracefn.name_scope("outer"):
        assert make().name == "outer/inner/w"
