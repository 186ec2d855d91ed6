"""The header form and the def form."""

import inspect

import pytest

import tracefn
from tracefn._notebook import MagicError


def test_a_header_makes_the_cell_a_function_body(nb):
    shown = nb.run("%%tracefn predict(w, x: f32[batch, 3], scale=2.0)\nh = x @ w\nh * scale")
    assert shown.texts == ["Function predict: XLA on"]
    assert isinstance(nb["predict"], tracefn.Function)
    assert "h" not in nb
    assert nb.value("predict(x, jnp.ones((2, 3)))") == [6, 6]
    assert nb.value("predict(x, jnp.ones((1, 3)))") == [6]
    assert nb["predict"].tracing_count == 1
    assert "f32[batch,3]" in str(nb.fails("predict(x, jnp.ones((2, 4)))"))


@pytest.mark.parametrize(
    "cell",
    [
        "%%tracefn f(v)\nreturn v * 2",
        "\n\n%%tracefn f(v)\n\n\nv * 2\n\n",
        "# A comment above.\n%%tracefn f(v)\nv * 2",
        "%%tracefn f(v)  # doubles (it's easy)\nv * 2  # twice",
        "%%tracefn def f(v):\n    v * 2",
        "%%tracefn\tf (v)\t--xla\n\tif True:\n\t\tv = v * 2\n\tv",
        "%%tracefn f(v)\r\nw = v\r\nw * 2\r\n",
        "%%tracefn --no-xla f(v, note='a ) # b {v} $v')\nv * 2;",
        "%%tracefn f(größe)\nβ = größe * 2; β",
        "%%tracefn f(v)\ns = '''a\n b'''\nv * (len(s) - 2)",
        "%%tracefn f(v: float32[batch]) -> f32[batch]:\nv * 2",
        "%%tracefn f(v: f32[*], on: bool[] = True)\nv * 2 * on",
        "%%tracefn f(v: jax.Array, *rest, k: int = 2, **more)\nv * k",
        "%%tracefn f(v)\nv \\\n  * 2\n\f\n# The end.",
        "%%tracefn\ndef f(v):\r\n\treturn v * 2\r\n",
        "%%tracefn  # a comment\n\n  def f(v: f32[None]):\n      return v * 2",
        "%%tracefn --dynamic a, b\ndef f(v, a=1.0, b=2.0): return v * a * b",
        "%%tracefn --max-traces=1\n%time k = 2\ndef f(v): return v * k",
    ],
)
def test_cells_work_as_people_type_them(nb, cell):
    nb.run(cell)
    assert nb.value("f(x)") == [0, 2, 4]


def test_equal_names_are_equal_sizes_and_other_parameters_stay_polymorphic(nb):
    nb.run("%%tracefn f(a: f32[n], b: f32[n], c)\n(a + b).sum() + c.sum()")
    assert nb.value("f(x, x, x), f(x, x, jnp.ones((2, 2), int))") == (9, 10)
    assert isinstance(nb.fails("f(x, jnp.ones(1), x)"), TypeError | ValueError)


def test_a_spec_is_never_evaluated(nb):
    nb.run("class Trap:\n    def __getitem__(self, _): raise AssertionError\nf32 = Trap()")
    nb.run("%%tracefn f\ndef f(v: f32[3]): return v\ndef g(v: f32[3]): return v")
    assert nb["f"].input_signature == {"v": tracefn.ArraySpec([3])}


def test_each_def_becomes_a_function_and_other_statements_run(nb):
    shown = nb.run("%%tracefn\nk = 3\ndef a(v): return v * k\ndef b(v): return a(v) + 1\nb(x)")
    assert shown.value.tolist() == [1, 4, 7]
    assert shown.texts[0] == "Functions a, b: XLA on"
    assert nb.run("%%tracefn\ndef c(v): return v\nc(x);").value is None


def test_a_name_picks_one_def(nb):
    nb.run("%%tracefn b\ndef a(v): return v\ndef b(v): return a(v)")
    assert inspect.isfunction(nb["a"])
    assert isinstance(nb["b"], tracefn.Function)


def test_a_defs_own_decorators_apply_first(nb):
    nb.run("%%tracefn\n@jax.grad\ndef slope(v): return (v**2).sum()")
    assert nb.value("slope(x)") == [0, 2, 4]
    assert nb["slope"].tracing_count == 1


def test_dynamic_and_donate_apply_to_the_defs_that_have_the_parameter(nb):
    nb.run("%%tracefn --dynamic lr --donate w\ndef a(v, lr): return v * lr\ndef b(w): return w + 1")
    assert nb.value("a(x, 0.5), a(x, 2.0)")[1].tolist() == [0, 2, 4]
    assert nb["a"].tracing_count == 1
    assert nb.value("w = x + 0; b(w); w.is_deleted()")


def test_donate_applies_to_a_def_under_jax_jit(nb):
    nb.run("%%tracefn --donate w\n@jax.jit\ndef f(w): return w + 1")
    assert nb.value("w = x + 0; f(w); w.is_deleted()")


@pytest.mark.parametrize("given", ["static_argnames='a'", "static_argnums=1"])
def test_static_adds_to_what_a_defs_jax_jit_has(nb, given):
    nb.run("from functools import partial")
    nb.run(f"%%tracefn --static b\n@partial(jax.jit, {given})\ndef f(v, a, b): return v[:a][:b]")
    assert nb.value("f(x, 2, 1), f(x, a=2, b=1)")[0].tolist() == [0]


@pytest.mark.parametrize(
    ("option", "counts"), [("--reduce-retracing", (2, 4)), ("--no-xla", (4, 0))]
)
def test_options_reach_the_function(nb, option, counts):
    nb.run(f"%%tracefn f(v) {option}\nv * 2")
    nb.run("for n in (3, 4, 5, 6): f(np.ones(n))")
    assert (nb["f"].tracing_count, nb["f"].compile_count) == counts


def test_pad_shares_executables_between_sizes(nb):
    nb.run("%%tracefn f(v) --pad\nv.mean()")
    assert nb.value("[float(f(np.full(n, 2.0))) for n in range(9, 16)]") == [2] * 7
    assert nb["f"].compile_count == 2


def test_max_traces_starts_afresh_when_the_cell_is_run_again(nb):
    for _ in range(2):
        nb.run("%%tracefn f(v) --max-traces 1\nv * 2")
        nb.run("f(x)")
        assert isinstance(nb.fails("f(x[:2])"), tracefn.BudgetError)
    assert [event.kind for event in nb["f"].events] == ["trace", "compile", "trace", "reuse"]


def test_control_flow_is_converted_unless_autograph_is_off(nb):
    body = "\nif v.sum() > 0:\n    return v\nreturn -v"
    nb.run("%%tracefn f(v)" + body)
    assert nb.value("f(-x)") == [0, 1, 2]
    nb.run("%%tracefn f(v) --no-autograph" + body)
    assert "branches on a traced value" in str(nb.fails("f(x)"))


def test_check_numerics_names_the_primitive_and_the_line(nb):
    nb.run("%%tracefn f(v) --check-numerics\nshifted = v - 1\njnp.log(shifted).sum()")
    error = nb.fails("f(x)")
    assert isinstance(error, tracefn.CheckError)
    assert "log" in str(error)
    assert "line 3 (`jnp.log(shifted).sum()`)" in str(error)


def test_a_large_numpy_global_changed_between_cells_is_seen(nb):
    nb.run("table = np.zeros(400_000, np.float32)")
    nb.run("%%tracefn f(v)\nv + jnp.sum(table)")
    assert nb.value("f(x); f(x)") == [0, 1, 2]
    nb.run("table[12_345] = 5")
    assert nb.value("f(x)") == [5, 6, 7]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%tracefn f(v)", "The cell is empty"),
        ("%%tracefn\n\n# nothing\n", "The cell is empty"),
        ("%%tracefn f(v\nv", "no closing `)`"),
        ("%%tracefn (v)\nv", "needs a name"),
        ("%%tracefn f(v w)\nv", "The header has a syntax error"),
        ("%%tracefn f(v, v)\nv", "duplicate argument 'v'"),
        ("%%tracefn f(v) g\nv", "`g` is neither"),
        ("%%tracefn f(v)\nv +", "syntax error in line 2 (`v +`)"),
        ("%%tracefn f(v)\nv\nbreak", "syntax error in line 3 (`break`)"),
        ("%%tracefn f(v)\nawait v", "syntax error in line 2"),
        ("%%tracefn f(v)\nyield v", "generator"),
        ("%%tracefn f(v)\n%%time\nv", "cannot be nested"),
        ("%%tracefn f(v: f33[2])\nv", "Did you mean `f32`?"),
        ("%%tracefn f(v: f32)\nv", "needs a shape"),
        ("%%tracefn f(v: f32[2.5])\nv", "the size `2.5`"),
        ("%%tracefn f(v: f32[-1])\nv", "the size `-1`"),
        ("%%tracefn f(v: f32[print(1)])\nv", "the size `print(1)`"),
        ("%%tracefn f(*v: f32[2])\nv", "cannot have one"),
        ("%%tracefn f(v) --reduce-retrace\nv", "Did you mean `--reduce-retracing`?"),
        ("%%tracefn f(v) —pad\nv", "Did you mean `--pad`?"),
        ("%%tracefn f(v) --xla --no-xla\nv", "not both"),
        ("%%tracefn f(v) --max-traces many\nv", "needs a whole number"),
        ("%%tracefn f(v) --dynamic\nv", "needs a value"),
        ("%%tracefn f(v) --pad=8\nv", "takes no value"),
        ("%%tracefn f(v) --run\nv", "no header"),
        ("%%tracefn f(rate) --dynamic rte\nrate", "Did you mean `rate`?"),
        ("%%tracefn --donate w\ndef f(v): return v", "`w`, which is no parameter"),
        ("%%tracefn ff\ndef f(v): return v", "Did you mean `f`?"),
        ("%%tracefn f\nx", "Write `f()` for a header"),
        ("%%tracefn\ndef f(v): return v\ndef g(v): yield v", "To leave `g` as it is"),
        ("%%tracefn\ndef f(v): return v\ndef g(v: i31[2]): return v", "no such dtype"),
        ("%%tracefn why f", "takes one percent sign"),
        ("%tracefn f(v)", "two percent signs"),
    ],
)
def test_a_bad_cell_gives_one_short_message_and_changes_nothing(nb, cell, message):
    nb.run("%%tracefn f(v)\nv * 2")
    earlier = nb["f"]
    error = nb.fails(cell)
    assert isinstance(error, MagicError)
    assert message in str(error)
    assert len(str(error)) < 250
    assert nb["f"] is earlier
    assert "g" not in nb
    assert nb.value("f(x)") == [0, 2, 4]


def test_a_command_that_fails_later_in_the_cell_leaves_its_functions(nb):
    nb.fails("%%tracefn\ndef f(v): return v * 2\nf(x)\n%tracefn expect f traces=0")
    assert nb.value("f(x)") == [0, 2, 4]


@pytest.mark.parametrize(
    ("line", "decorator", "is_jit"),
    [
        ("from jax import jit", "jit", True),
        ("from jax import jit as fast", "fast", True),
        ("import functools as ft, jax as j", "ft.partial(j.jit)", True),
        ("from functools import singledispatch as jit", "jit", False),
    ],
)
def test_a_decorator_is_what_the_cell_imports_under_its_name(nb, line, decorator, is_jit):
    nb.run(f"%%tracefn\n{line}\n@{decorator}\ndef f(v): return v")
    body = nb["f"].python_function
    assert hasattr(body, "__wrapped__") is not is_jit


def test_a_future_import_holds_for_later_cells(nb):
    nb.run("%%tracefn\nfrom __future__ import annotations\ndef f(v): return v")
    assert nb.value("def g(v: Later): pass\ng.__annotations__") == {"v": "Later"}
