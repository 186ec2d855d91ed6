"""`%tracefn auto`."""

import pytest

import tracefn

LOOP = "y = x\nfor i in range(50):\n    y = jnp.tanh(y) + 0.1 * i"


@pytest.fixture
def auto(nb):
    nb.run("%tracefn auto on")
    return nb


def test_it_is_off_by_default_and_can_be_turned_off(nb):
    assert nb.run(LOOP).text == ""
    nb.run("%tracefn auto on")
    assert nb.run(LOOP).text == "This cell runs line 3 as one program (1 trace, 40 calls)."
    nb.run("%tracefn auto off")
    with tracefn.record_ops() as log:
        nb.run(LOOP)
    assert log.read() == []


def test_a_rerun_traces_nothing_and_shows_nothing(auto):
    auto.run(LOOP)
    with tracefn.budget(traces=0):
        assert auto.run(LOOP).text == ""
    assert "y (cell): 90 calls, 1 trace" in auto.run("%tracefn why").text


@pytest.mark.parametrize(
    "cell",
    [
        "y = jnp.tanh(x) * 2",
        "for i in range(3):\n    y = jnp.tanh(x) * i",
        "for i in range(50):\n    y = np.ones(3) * i",
        "f = jax.jit(lambda v: v + 1)\nfor i in range(50):\n    x = f(x)",
    ],
)
def test_a_cell_with_nothing_to_gain_shows_nothing(auto, cell):
    with tracefn.budget(traces=0):
        assert auto.run(cell).text == ""
    assert "(cell)" not in auto.run("%tracefn").text


def test_it_covers_a_function_that_the_cell_calls_and_shows_its_value(auto):
    auto.run("def run(y):\n    for i in range(50):\n        y = y * 0 + i\n    return y")
    shown = auto.run("run(x)")
    assert (shown.value.tolist(), "line 3 of `run`" in shown.text) == ([49] * 3, True)


def test_it_covers_a_timed_cell_and_leaves_timeit_alone(auto):
    assert "one program" in auto.run(f"%%time\n{LOOP}").text
    del auto.shell.user_ns["y"]
    assert auto.run(f"%%timeit -n1 -r1\n{LOOP}").text == ""
    assert "y" not in auto


def test_a_stale_jitted_function_still_gets_its_card(auto):
    auto.run("k = 2\nf = jax.jit(lambda v: v * k)\nf(x)")
    auto.run("k = 3")
    assert "still uses k = 2" in auto.run("for i in range(30):\n    y = f(x + i) * 2").text


def test_unloading_turns_it_off_even_within_a_cell(auto):
    auto.run(f"%unload_ext tracefn\n{LOOP}")
    assert auto.shell.ast_transformers == []
    assert auto["i"] == 49


def test_an_asynchronous_comprehension_is_left_to_ipython(auto):
    auto.run("async def numbers():\n    yield 1")
    assert auto.value("ys = [x * k async for k in numbers()]\nys[0]") == [0, 1, 2]
