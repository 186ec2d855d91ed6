import collections
import contextlib
import itertools
import traceback
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from autograph.programs import define
from tracefn.autograph import convert

X, N = np.float32(1), np.int32(3)
LOG = []
COUNT = 0


def message_of(kind, fn, *args):
    with pytest.raises(kind) as caught:
        tracefn.function(fn)(*args)
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("jnp.ones(3)", "x", "`y` is f32[3] if"),
        ("x", "jnp.int32(1)", "is true, and i32[] if it is false"),
        ("0.5", "jnp.int32(1)", "the float 0.5"),
        ("'up'", "'down'", "the str 'down'"),
        ("None", "x", "`y` is None"),
        ("{'a': [x]}", "{'a': [jnp.ones(2)]}", "`y['a'][0]` is f32[]"),
        ("{'a': x}", "{'b': x}", "a dict with keys ['b']"),
        ("(x, x)", "[x, x]", "a tuple of length 2"),
        ("object()", "object()", "a different object"),
    ],
)
def test_branches_of_different_types_name_the_variable_the_line_and_both(first, second, expected):
    f = define(
        "import jax.numpy as jnp\n"
        f"def f(x):\n  if x > 0:\n    y = {first}\n  else:\n    y = {second}\n  return y\n"
    )
    message = message_of(TypeError, f, X)
    assert expected in message
    assert "line 3 (`if x > 0:`)" in message
    assert "used at line 7 (`return y`)" in message


def test_returning_on_only_one_path():
    def f(x):
        if x > 0:
            return x
        return None

    assert "The result is" in (message := message_of(TypeError, f, X))
    assert "None" in message and "f32[]" in message and "`if x > 0:`" in message


def test_a_name_set_in_one_branch_and_then_used():
    def f(x):
        if x > 0:
            y = x
        return (lambda: y is None)()

    message = message_of(ValueError, f, X)
    assert "`y` is f32[] if" in message and "not set if it is false" in message


def test_locals_leaves_out_a_name_with_no_one_value_and_explains_it_when_asked():
    def f(x, name):
        y = x
        if x > 0:
            y = z = -x
        return locals()[name], "z" in sorted(locals())

    assert tracefn.function(f)(X, "y") == (-1, False)
    assert "`z` is f32[] if" in message_of(ValueError, f, X, "z")


def test_a_name_set_only_in_a_loop_that_may_not_run():
    def f(n):
        for i in range(n):
            last = i
        return last

    assert "`last` is i32[]" in message_of(ValueError, f, N)


def test_a_loop_variable_that_changes_shape():
    def f(x, n):
        row = jnp.zeros(1)
        for _ in range(n):
            row = jnp.append(row, x)
        return row

    message = message_of(TypeError, f, X, N)
    assert "`row` is f32[1] before an iteration of the loop" in message
    assert "`for _ in range(n):`" in message and "f32[2] after it" in message


def test_a_python_number_is_not_broadcast_into_a_loop_variable():
    def f(n):
        total = 0
        for _ in range(n):
            total += jnp.ones(3)
        return jnp.sum(total + 1)

    assert "the int 0 before an iteration" in message_of(TypeError, f, N)


def test_raise_under_a_traced_condition():
    def refuse():
        raise KeyError("negative")

    def f(x):
        if x < 0:
            refuse()
        return x

    message = message_of(ValueError, f, X)
    assert '`raise KeyError("negative")`' in message and "`if x < 0:`" in message
    assert "tracefn.check" in message


def handles(x):
    try:
        if x < 0:
            raise KeyError
    except Exception:
        return -x
    return x


def suppresses(x):
    with contextlib.suppress(Exception):
        if x < 0:
            raise KeyError
    return x


def handles_a_failed_look_up(x):
    try:
        return {}["key"] if x < 0 else x
    except KeyError:
        return -x


@pytest.mark.parametrize("fn", [handles, suppresses, handles_a_failed_look_up])
def test_an_error_under_a_traced_condition_cannot_be_swallowed(fn):
    assert "key" in message_of((ValueError, KeyError), fn, X).lower()
    assert tracefn.function(lambda x: x if x > 0 else -x)(X) == 1


def test_a_value_cannot_leave_a_run_time_loop_in_a_list():
    def f(x, n):
        rows = []
        for i in range(n):
            rows.append(x * i)
        return rows

    message = message_of(ValueError, f, X, N)
    assert "`rows`" in message and "escaped the loop" in message


def test_globals_and_what_they_hold_are_left_as_they_were():
    def logs(x):
        while x < 5:
            LOG.append(x)
            x += 1
        return x

    def counts(x):
        global COUNT
        if x > 0:
            COUNT += 1
        return x

    assert "escaped the loop" in message_of(ValueError, logs, X)
    with pytest.raises(ValueError, match="`COUNT` is the int 0 before"):
        jax.jit(tracefn.autograph.convert(counts))(X)
    assert (LOG, COUNT) == ([], 0)


def test_a_closure_from_outside_the_call_is_left_as_it_was():
    stats = types.SimpleNamespace(calls=0)

    def f(x):
        if x > 0:
            stats.calls += 1
        return x

    with pytest.raises(ValueError, match=r"`stats.calls`"):
        jax.jit(tracefn.autograph.convert(f))(X)
    assert stats.calls == 0


@pytest.mark.parametrize(
    ("start", "change"),
    [
        ("set()", "state.add(1)"),
        ("collections.deque()", "state.append(1)"),
        ("[1]", "state.pop()"),
        ("{}", "state['new'] = x"),
        ("collections.OrderedDict(a=1, b=2)", "state.move_to_end('a')"),
        ("collections.Counter()", "state.update('a')"),
        ("types.SimpleNamespace(mode='a')", "state.mode = 'b'"),
        ("np.zeros(2)", "state[0] = 1"),
        ("np.random.default_rng(0)", "state.normal()"),
        ("iter([1, 2])", "next(state)"),
        ("itertools.cycle([1])", "next(state)"),
        ("(n for n in range(5))", "sum(state)"),
    ],
)
def test_a_side_effect_that_cannot_be_carried_names_the_object_and_the_line(start, change):
    f = define(f"def f(x):\n  state = {start}\n  if x > 0:\n    {change}\n  return x\n")
    f.__globals__.update(collections=collections, itertools=itertools, np=np, types=types)
    message = message_of((ValueError, TypeError), f, X)
    assert "`state" in message and "line 3 (`if x > 0:`)" in message


@pytest.mark.parametrize("changed", ["chosen", "first"])
def test_changing_a_container_whose_identity_is_decided_at_run_time(changed):
    f = define(
        "def f(x):\n  first, chosen = [x], [-x]\n  if x > 0:\n    chosen = first\n"
        f"  {changed}[0] = 5\n  return first, chosen\n"
    )
    assert "changed in place" in message_of(ValueError, f, X)


@pytest.mark.parametrize(
    "use",
    [
        "return flag is True",
        "return flag + (x > 0)",
        "flag += x > 0",
        "return isinstance(n, int)",
        "return type(n) is int",
        "match flag:\n    case True: return 1",
    ],
)
def test_what_would_tell_a_python_number_from_a_traced_one(use):
    f = define(f"def f(x):\n  flag, n = False, 0\n  if x > 0:\n    flag, n = True, 1\n  {use}\n")
    message = message_of(TypeError, f, X)
    assert "line 5" in message and "may stand for a Python number" in message


def test_a_condition_with_several_elements():
    message = message_of(ValueError, lambda x: x if x > 0 else -x, np.ones(3, np.float32))
    assert "bool[3]" in message and ".any()" in message


def test_a_range_of_floats():
    def f(x):
        for _ in range(x):
            x += 1
        return x

    assert "needs integer scalars, but was given f32[]" in message_of(TypeError, f, X)


def test_a_traced_break_does_not_read_ahead_in_an_iterator():
    def f(x):
        numbers = iter([1, 2, 3])
        for n in numbers:
            if x > n:
                break
        return x + next(numbers, 0)

    assert "how far to advance" in message_of(ValueError, f, X)


def test_a_run_time_loop_that_nothing_ends():
    def f(x):
        first = True
        while True:
            if first and x > 5:
                return x
            first = False
            x = None

    assert "Nothing ends the loop" in message_of(ValueError, f, X)


def test_a_failure_in_a_lambda_does_not_stick():
    def make():
        return (lambda x: {}["key"] if x > 0 else x), (lambda x: x if x > 0 else -x)

    bad, good = convert(make)()
    with pytest.raises(KeyError):
        jax.jit(bad)(X)
    assert jax.jit(good)(X) == 1


def test_cleanup_code_runs_in_full_while_an_error_is_on_its_way_out():
    steps = []

    def note(step):
        try:
            steps.append(step)
            raise OSError
        except OSError:
            return

    def f(x):
        try:
            return x if x > 0 else None
        finally:
            note(1)
            note(2)

    assert "None" in message_of(TypeError, f, X)
    assert steps == [1, 2]


def test_recursion_bounded_only_by_an_array():
    def countdown(n):
        return n if n <= 0 else countdown(n - 1)

    with pytest.raises(RecursionError):
        tracefn.function(countdown)(N)
    assert tracefn.function(countdown)(3) == 0


def test_tracebacks_hold_the_users_names_and_lines():
    def f(x):
        while x < 5:
            if x > 0:
                x = jnp.ones(2) @ jnp.ones(3)
        return x

    with pytest.raises(TypeError, match="contracting") as caught:
        tracefn.function(f)(X)
    steps = [s for s in traceback.extract_tb(caught.tb) if s.filename == __file__][1:]
    assert [(step.name, step.line) for step in steps] == [
        ("f", "while x < 5:"),
        ("f", "if x > 0:"),
        ("f", "x = jnp.ones(2) @ jnp.ones(3)"),
    ]


def test_primitives_point_at_the_users_lines():
    f = define("import jax\ndef f(x):\n  if x > 0:\n    x = jax.lax.sin(x)\n  return x\n")
    branch = jax.make_jaxpr(convert(f))(X).eqns[-1]
    (sine,) = branch.params["branches"][1].eqns
    lines = [jax.extend.source_info_util.summarize(e.source_info) for e in (branch, sine)]
    assert [line.partition(">")[2].split(":")[1] for line in lines] == ["3", "4"]


def test_what_cannot_be_converted_is_explained():
    message = message_of(TypeError, lambda x: sorted([x, 0]), X)
    assert "cannot decide" in message and "jax.numpy" in message


@pytest.mark.parametrize("clause", ["except Exception", "except", "except (KeyError, Exception)"])
def test_a_tracer_error_that_the_body_swallows_is_raised(clause):
    f = define(
        f"def f(x):\n    try:\n        return x / float(x)\n    {clause}:\n        return x\n"
    )
    with pytest.raises(TypeError, match="needs a traced value as a Python number") as caught:
        tracefn.function(f)(X)
    assert "swallows an error that only tracing raises" in "".join(caught.value.__notes__)


def test_suppressing_one_is_the_same():
    def f(x):
        with contextlib.suppress(Exception):
            x = x / float(x)
        return x

    with pytest.raises(TypeError, match="needs a traced value as a Python number"):
        tracefn.function(f)(X)


def test_a_narrow_handler_gets_a_warning_and_one_that_names_the_error_none():
    def f(x):
        try:
            float(x)
        except TypeError:
            return x

    def aware(x):
        try:
            float(x)
        except jax.errors.ConcretizationTypeError:
            return x

    with pytest.warns(RuntimeWarning, match=r"except TypeError.*swallows"):
        assert tracefn.function(f)(X) == tracefn.function(aware)(X) == X


def test_a_numpy_array_stays_writeable_while_a_branch_is_traced():
    table = np.zeros(1 << 18)

    def f(x):
        if x > 0:
            x = x * len(table) * table.flags.writeable
        return x

    assert tracefn.function(f, assume_constant="table")(np.float32(1)) == len(table)
