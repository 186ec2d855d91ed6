import collections
import contextlib
import dataclasses
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from autograph.programs import define
from tracefn.autograph import convert

SIGNS = [(-2.0,), (0.0,), (3.0,)]
ONE = np.float32(1)


def test_one_trace_serves_if_elif_and_else(agrees):
    def f(x):
        if x > 0:
            y = x * 2
        elif x < 0:
            y = -x
        else:
            y = 7
        return y

    agrees(f, *SIGNS)


def test_a_value_survives_an_assignment_that_a_with_cuts_short(agrees):
    def f(x):
        y = z = x
        if x > 0:
            y = x * 2
        with contextlib.suppress(KeyError):
            if x < 0:
                z = x * 3
            y = z = {}["key"]
        return y, z

    agrees(f, *SIGNS)


def test_an_assertion_that_holds_needs_no_message(agrees):
    agrees(define("def f(x, problems=()):\n    assert x < 5, problems[0]\n    return x\n"), *SIGNS)


def test_early_returns_skip_what_follows(agrees):
    def f(x):
        if x >= 0:
            if x == 0:
                return 1.0, x
            y = jnp.log(x)
        else:
            y = x
        size = 3
        return y, jnp.ones(size).sum()

    agrees(f, *SIGNS)


def test_python_values_stay_python_on_the_path_that_did_not_return(agrees):
    def f(x):
        size = 1
        if x < 5:
            if x < 0:
                size = 2
                return x
            x = x + 1
        return x + jnp.ones(size).sum()

    agrees(f, *SIGNS, (9.0,))


def test_boolean_operators_give_their_operands(agrees):
    def f(x, y):
        return x and y, x or y, not x, (x if x > y else y), 0 < x <= y < 5

    agrees(f, (0.0, 2.0), (1.0, 2.0), (3.0, 0.0), (1.0, 7.0))


def test_a_condition_may_mix_types(agrees):
    def f(x, n):
        return x if (x > 0 and n and "text") or not [n] else -x

    agrees(f, (1.0, 0), (1.0, 2), (-1.0, 2))


def test_the_skipped_operand_does_not_run(function):
    ran = []

    def probe(x):
        jax.debug.callback(lambda value: ran.append(float(value)), x)
        return x > 1

    f = function(lambda x: x > 0 and probe(x))
    assert [bool(f(np.float32(x))) for x in (-1, 2)] == [False, True]
    jax.effects_barrier()
    assert ran == [2.0]


def test_a_walrus_after_a_traced_operand_binds_only_when_reached(agrees):
    def f(x):
        y = x
        if x > 0 and (y := x * 2) > 100:
            y = 100
        return y

    agrees(f, *SIGNS, (70.0,))


def test_a_name_bound_by_a_walrus_is_set_where_the_test_passed(agrees):
    def f(x):
        while x > 0 and (half := x / 2) > 1:
            x = half
        if x == 0 or (inverse := 1 / x) < 0:
            return x
        if x > 0 and (root := jnp.sqrt(x)) > 1:
            return root + inverse
        return -x

    agrees(f, *SIGNS, (0.5,), (40.0,))


def test_the_side_not_taken_puts_no_nan_in_the_gradient(function):
    f = function(lambda x: jnp.sqrt(x) if x > 0 else -x)
    assert [jax.grad(f)(jnp.float32(x)) for x in (-4, 4)] == [-1, 0.25]


def test_state_may_be_any_pytree_or_dataclass(agrees):
    Pair = collections.namedtuple("Pair", "a b")

    @dataclasses.dataclass
    class Record:
        value: float
        label: str

    def f(x):
        if x > 0:
            state = {"z": Pair(x, [1, None]), "a": Record(x, "same")}
        else:
            state = {"z": Pair(2, [x, None]), "a": Record(-x, "same")}
        return state["z"], state["a"].value, len(state["a"].label), list(state).index("z")

    agrees(f, *SIGNS)


def test_attributes_and_items_of_local_objects_are_carried(agrees):
    class Slotted:
        __slots__ = ("n",)

        def bump(self, by):
            self.n += by

    def f(x):
        box, table, row, slotted = types.SimpleNamespace(a=1.0), {"k": x}, [0, x], Slotted()
        alias, slotted.n = table, 0
        if x > 0:
            box.a, table["k"] = x, 5
            slotted.bump(x)
            row.append(1)
        else:
            row[0] = x
            row.append(x)
        return box.a, alias["k"], row, slotted.n

    agrees(f, *SIGNS)


def test_a_nested_function_may_write_the_enclosing_variable(agrees):
    def f(x):
        total = 0.0

        def add(value):
            nonlocal total
            if value != 0:
                total += value

        if x > 0:
            add(x)
        add(x)
        return total

    agrees(f, *SIGNS)


def test_finally_runs_after_a_traced_return(agrees):
    def inner(x, box):
        y = 1.0
        try:
            if x > 0:
                y = 2.0
                return x
            z = x - 1
        except KeyError:
            z = 0.0
        else:
            y = z
        finally:
            box.seen = y
        return z

    def f(x):
        box = types.SimpleNamespace(seen=0.0)
        return inner(x, box), box.seen

    agrees(f, *SIGNS)


def test_a_temporary_may_differ_if_nothing_reads_it(agrees):
    def f(x):
        if x > 0:
            temporary, only_here = jnp.ones(3), "text"
            x = x + temporary.sum() + len(only_here)
        else:
            temporary = None
        return x

    agrees(f, *SIGNS)


def test_a_cached_property_may_first_be_read_in_a_branch(agrees):
    class Lazy:
        def __init__(self, x):
            self.x = x

        @functools.cached_property
        def double(self):
            return self.x * 2

    def f(x):
        lazy = Lazy(x)
        return (lazy.double if x > 0 else x) + lazy.double

    agrees(f, *SIGNS)


def test_random_keys_can_be_chosen(agrees):
    def f(x):
        key = jax.random.key(0)
        if x > 1:
            return x
        if x < 0:
            key, _ = jax.random.split(key)
        return jax.random.normal(key)

    agrees(f, *SIGNS)


def test_conditions_on_python_values_leave_no_branch(primitives):
    def f(x, flag):
        if flag and x.ndim == 0:
            return jnp.sin(x)
        return jnp.cos(x)

    assert primitives(f, ONE, True) == ["sin"]


def test_without_autograph_a_traced_condition_raises():
    def f(x):
        return x if x > 0 else -x

    assert tracefn.function(f)(ONE) == 1
    with pytest.raises(TypeError):
        tracefn.function(f, autograph=False)(ONE)
    with pytest.raises(TypeError):
        jax.jit(f)(ONE)


def test_under_grad_alone_values_are_known_so_python_decides():
    def f(x):
        if x < 0:
            raise KeyError("negative")
        return x * x

    assert jax.grad(convert(f))(3.0) == 6
    with pytest.raises(KeyError):
        jax.grad(convert(f))(-3.0)
