"""A signal handler's work is neither lost nor repeated, wherever it interrupts a call."""

import signal

import pytest

import tracefn
from guards.worlds import world
from support import f32

# Python itself drops an error that a handler raises during a finaliser, so one try may miss.
TRIES = 6
HANDLERS = """
import signal
stop, fired = False, []
def set_flag(*_):
    global stop
    stop = True
    print("stopping")
def time_out(*_):
    fired.append(True)
    raise TimeoutError
"""


@pytest.fixture(autouse=True)
def restore_handlers():
    earlier = {number: signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGVTALRM)}
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    for number, handler in earlier.items():
        signal.signal(number, handler)


def test_a_handlers_change_during_a_trace_is_not_repeated():
    names = world(
        f"{HANDLERS}signal.signal(signal.SIGUSR1, set_flag)\n"
        "def body(x):\n signal.raise_signal(signal.SIGUSR1)\n return x * 2"
    )
    function = tracefn.function(names["body"])
    function(f32(1))
    assert names["stop"]
    names["stop"] = False
    assert function(f32(1)) == 2
    assert not names["stop"]


def test_a_handlers_error_is_not_lost_in_the_guards():
    names = world(
        f"{HANDLERS}signal.signal(signal.SIGVTALRM, time_out)\n"
        "table = [[float(n)] for n in range(5000)]\n"
        "def body(x): return x * sum(row[0] for row in table)"
    )
    function = tracefn.function(names["body"])
    x = f32(1)
    function(x)

    def times_out():
        names["fired"].clear()
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
            while not names["fired"]:
                function(x)
        except TimeoutError:
            return True
        return False

    assert sum(times_out() for _ in range(TRIES)) >= TRIES - 1


def test_a_handlers_error_is_not_lost_in_a_run_cell(nb):
    nb.run(f"{HANDLERS}signal.signal(signal.SIGVTALRM, time_out)\nw = jnp.ones((200, 200))")
    cell = (
        "%%tracefn\n"
        "fired.clear()\n"
        "for i in range(10**9):\n"
        "    w = jnp.tanh(w @ w) / 2\n"
        "    if i == 200:\n"
        "        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)\n"
        "    if fired:\n"
        "        break"
    )
    assert sum(isinstance(nb.attempt(cell).error, TimeoutError) for _ in range(TRIES)) >= TRIES - 1


def test_a_handler_runs_to_its_end_while_a_region_is_traced(nb):
    nb.run(
        "import signal; ticks = []\n"
        "def tick(*_):\n    print(end='')\n    ticks.append('began')\n    ticks.append('ended')\n"
        "signal.signal(signal.SIGVTALRM, tick)\n"
        "def loss(w): return jnp.sum(jnp.linalg.inv(jnp.outer(w, w) + jnp.eye(3)) ** 2)"
    )
    nb.run("signal.setitimer(signal.ITIMER_VIRTUAL, 0.004, 0.004)")
    nb.run("%%tracefn\nw = x\nfor _ in range(20):\n    w = w - jax.grad(loss)(w) / 9")
    nb.run("signal.setitimer(signal.ITIMER_VIRTUAL, 0)")
    assert nb["ticks"].count("began") == nb["ticks"].count("ended") > 0
    assert "as one program" in nb.run("%tracefn why w").text
