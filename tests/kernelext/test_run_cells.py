"""A run cell as one owner: its note, its commands, its options, and its edits."""

import re
import time

import pytest

import tracefn
from support import storms_expected

LOOP = """y, history = x, []
for i in range(50):
    z = jnp.tanh(y) * i
    y = y - 0.1 * z
    history.append(float(y[1]))"""


def test_the_note_is_one_line_on_what_ran_where(nb):
    assert nb.run(f"%%tracefn\n{LOOP}").text == (
        "This cell runs lines 4–6 as one program (1 trace, 50 calls). "
        "Part of line 6 stays in Python: it needs an array's value."
    )
    assert nb.run(f"%%tracefn\n{LOOP}").text == ""
    assert nb.run(f"%%tracefn --quiet\n{LOOP}").text == ""
    assert nb.run("%%tracefn\nn = 1 + 1").text == "This cell runs as Python."


def test_the_commands_take_the_cell_as_one_owner(nb):
    nb.run(f"%%tracefn\n{LOOP}\nlast = y * 2 + 1")
    why = nb.run("%tracefn why y").text
    assert why == nb.run("%tracefn why").text
    assert why.startswith("y (cell): 50 calls, 1 trace, 1 XLA compile")
    for line in ("Lines 4–6 run as one", "Line 7 runs as one", "Line 2 stays in Python: no JAX"):
        assert line in why
    assert "2 signatures" in nb.run("%tracefn signatures y").text
    assert "tanh" in nb.run("%tracefn ir y --signature 1").text
    assert "z = jnp.tanh(y) * i" in nb.run("%tracefn profile y").text
    assert re.search(r"y \(cell\) +50 +1 +1 +XLA on", nb.run("%tracefn").text)
    assert "y (cell): 2 traces" in nb.run("%tracefn report").text
    assert "2. (y: f32[3])" in nb.run("%tracefn inspect y").text
    assert nb.run("%tracefn expect y traces=1 compiles=1").text.startswith("The cell `y`: within")
    assert "no call to compare" in str(nb.fails("%tracefn compare y()"))


def test_a_retrace_is_explained_and_fails_expect(nb):
    nb.run("%%tracefn\ny = x * 2")
    nb.run("x = jnp.ones(5)")
    assert "f32[3] → f32[5]" in nb.run("%%tracefn\ny = x * 2").text
    assert "The cell `y` made 2 traces" in str(nb.fails("%tracefn expect y traces=1"))


def run_as(nb, cell_id, cell):
    nb.shell.run_cell(cell, cell_id=cell_id).raise_error()


def storm(nb, run):
    for size in range(2, 9):
        nb.run(f"x = jnp.ones({size})")
        shown = run("%%tracefn\ny = jnp.tanh(x) * 2")
    return shown


@storms_expected
def test_a_storm_gets_its_warning_and_a_fix_that_mends_it(nb):
    texts = []
    storm(nb, lambda cell: texts.append(nb.run(cell).text))
    assert any("⚠ this cell traced" in text for text in texts)
    assert nb.run("%tracefn fix y").text.endswith("%%tracefn --pad")
    with tracefn.budget(traces=2):
        storm(nb, nb.run)


@storms_expected
@pytest.mark.parametrize("cell_id", ["one", None])
def test_the_toggle_and_a_fix_survive_an_edit_with_a_new_first_line(nb, cell_id):
    if cell_id and "cell_id" not in nb.shell.run_cell.__code__.co_varnames:
        pytest.skip("This IPython passes on no cell ids.")
    storm(nb, lambda cell: run_as(nb, cell_id, cell))
    nb.run("%tracefn fix y")
    assert "for the cell `y`" in nb.run("%tracefn xla off y").text
    run_as(nb, cell_id, "%%tracefn\nk = 3\ny = jnp.tanh(x) * 2")
    assert re.search(r"k \(cell\) .* XLA off +pad=True", nb.run("%tracefn").text)


def test_what_the_line_says_of_xla_holds(nb):
    cell = "%%tracefn --no-xla\ny = jnp.sin(x) * 2"
    nb.run(cell)
    nb.run("%tracefn xla on y")
    with tracefn.record_ops() as log:
        nb.run(cell)
    assert [op.compiled for op in log.read() if op.kind == "function"] == [False]
    nb.run("%%tracefn\ny = jnp.sin(x) * 2")
    assert nb.session.find("y").jit_compile


def test_the_toggle_never_retraces(nb):
    nb.run(f"%%tracefn\n{LOOP}")
    for switch in ("off y", "on y", "off", "on"):
        nb.run(f"%tracefn xla {switch}")
        with tracefn.budget(traces=0), tracefn.record_ops() as log:
            nb.run(f"%%tracefn\n{LOOP}")
        assert {op.compiled for op in log.read() if op.kind == "function"} == {"on" in switch}


def test_dynamic_makes_a_number_an_input_from_the_start(nb):
    for scale in (1.0, 2.0, 3.0):
        nb.run(f"scale = {scale}")
        assert nb.value("%%tracefn --dynamic scale\ny = x * scale\ny.sum()") == 3 * scale
    nb.run("%tracefn expect y traces=1")
    assert "does not read `scael`" in str(nb.fails("%%tracefn --dynamic scael\ny = x * scale"))


def test_sizes_come_back_as_numbers_from_a_general_trace(nb):
    for size in (3, 4, 5):
        nb.run(f"x = jnp.ones({size})")
        nb.run("%%tracefn --reduce-retracing\ny = x * 2\nn = x.shape[0]")
        assert (type(nb["n"]), nb["n"], nb["y"].shape) == (int, size, (size,))
    nb.run("%tracefn expect y traces=2")


def test_max_traces_donate_and_check_numerics(nb):
    nb.run("%%tracefn --max-traces 1\ny = x * 2")
    nb.run("x = old = jnp.ones(5)")
    assert isinstance(nb.fails("%%tracefn --max-traces 1\ny = x * 2"), tracefn.BudgetError)
    nb.run("%%tracefn --donate x\nx = x + 1")
    assert nb["old"].is_deleted()
    error = nb.fails("%%tracefn --check-numerics\nfor i in range(9):\n    y = jnp.log(x * (5 - i))")
    assert isinstance(error, tracefn.CheckError)


def test_eager_mode_runs_the_cell_plainly(nb):
    nb.run("%tracefn eager on")
    with tracefn.budget(traces=0):
        nb.run(f"%%tracefn\n{LOOP}")
    assert len(nb["history"]) == 50


def test_magics_run_in_it(nb):
    shown = nb.run("%%tracefn\ny = x * 2\n%time z = y + 1\nsaid = %sx echo hello\nw = z * 2")
    assert (nb["w"].tolist(), nb["said"], "Wall time" in shown.stdout) == (
        [2, 6, 10],
        ["hello"],
        True,
    )
    assert "Wall time" in nb.run("%%tracefn\n%%time\nv = x * 3").stdout
    assert "one program" in nb.run("%%time\n%%tracefn\nv = x * 4").text
    assert nb["v"][1] == 4


@pytest.mark.parametrize(
    ("setting", "values"), [("all", [1, 2, 2, 3]), ("last_expr", [3]), ("none", [])]
)
def test_it_shows_the_values_that_ipython_would(nb, setting, values):
    nb.shell.ast_node_interactivity = setting
    shown = []
    nb._remember = shown.append
    nb.run("%%tracefn\nx[1] * 1\nfor i in range(2):\n    x[1] * 2\nx[1] * 3")
    assert [value for value in shown if value is not None] == values


def test_a_stale_jitted_function_gets_its_card(nb):
    nb.run("k = 2\nf = jax.jit(lambda v: v * k)\nf(x)")
    nb.run("k = 3")
    assert "still uses k = 2" in nb.run("%%tracefn\nfor i in range(3):\n    y = f(x + i) * 2").text


def test_the_account_calls_it_this_cell(nb):
    nb.run("%config TraceFn.slow_seconds = 0")
    account = nb.run(f"%%tracefn\n{LOOP}").texts[-1]
    assert re.search(r"(?m)^    this cell +line \d +1 compile", account), account


def test_a_cell_that_awaits_runs_as_it_is(kernel):
    reply = kernel.run("%%tracefn\nimport asyncio\nawait asyncio.sleep(0)\nprint(x.sum() * 2)")
    assert "6.0\n" in reply.text
    assert "This cell runs as Python, since it awaits." in reply.text


@pytest.mark.parametrize("first_line", ["%%tracefn", "%tracefn auto on"])
def test_a_traceback_from_a_split_function_has_each_frame_once(kernel, first_line):
    kernel.run(
        "def late(v):\n    for i in range(40):\n        v = v + 1\n        v = v * [1][i // 30]"
    )
    kernel.run("%tracefn auto on")
    cell = "y = x + 1\nlate(y)"
    traceback = kernel.attempt(f"{first_line}\n{cell}").traceback
    kernel.run("%tracefn auto off")
    pointed_at = re.findall(r"-> *\d+ +(.*)", traceback)
    assert [line.replace(" ", "") for line in pointed_at] == ["late(y)", "v=v*[1][i//30]"], (
        traceback
    )


@pytest.mark.parametrize("loop", ["for i in range(10**9)", "while count >= 0"])
def test_output_comes_as_it_happens_and_an_interrupt_leaves_the_names(kernel, loop):
    cell = f"""%%tracefn
count = twice = jnp.int32(0)
print("begun", flush=True)
{loop}:
    count = (count + 1) % 1000
    twice = count * 2"""

    def interrupt(message):
        if message["msg_type"] == "stream":
            time.sleep(1)
            kernel.manager.interrupt_kernel()

    reply = kernel.client.execute_interactive(
        cell, output_hook=interrupt, stop_on_error=False, timeout=120
    )
    assert reply["content"]["ename"] == "KeyboardInterrupt"
    assert kernel.run("print(int(twice) in (2 * count, 2 * count - 2, 1998))").text == "True\n"
