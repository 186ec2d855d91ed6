"""The text of a traced value can be shown, but not computed with."""

import pickle

import pytest

import tracefn
from guards.worlds import world
from support import f32

HELPERS = """
import logging
log = []
def width(text): return len(text)
def show(text): print("note: " + text.strip())
class Layer:
    def __init__(self, w): self.w = w
    def __repr__(self): return f"Layer({self.w})"
"""


def body_of(statements):
    return world(f"{HELPERS}\ndef body(x):\n {statements}")["body"]


@pytest.mark.parametrize(
    "number",
    [
        "len(str(x[0] > 0))",
        "width(f'{x[0] > 0}')",
        "('%s' % (x[0] > 0) == 'True')",
        "('True' in '{}'.format([x[0] > 0]))",
        "{'True': 2}.get(str(x[0] > 0), 0)",
        "len(', '.join(map(repr, x)).split())",
        "('is ' + str(x[0] > 0).lower()).endswith('true')",
        "(str(x[0] > 0)[0] == 'T')",
        "len(repr(Layer(x)))",
        "sum(1 for _ in str(x))",
    ],
)
def test_computing_with_it_raises(number):
    with pytest.raises(TypeError, match=r"line \d+.* computes with the text of a traced value"):
        tracefn.function(body_of(f"return x * {number}"))(f32([1, 2]))


@pytest.mark.parametrize(
    "statement",
    [
        "print(f'{x}', str(x)[:3], len(str(x)))",
        "show(f'x is {x}')",
        "print(Layer(x))",
        "message = f'{x}'\n if message: show(message)",
        "logging.getLogger('texts').error(f'{x}' + '!')",
        "jax.debug.print(f'{x[0]}')",
        "assert x[0] > 0, f'bad {x}'",
        "x = x * len(f'{x.shape} {x.dtype}') / 12",
    ],
)
def test_showing_it_works_as_under_jax_jit(statement):
    assert tracefn.function(body_of(f"{statement}\n return x * 2"))(f32([1, 2])).tolist() == [2, 4]


def test_an_error_that_shows_it_is_the_users_own():
    with pytest.raises(ValueError, match="bad"):
        tracefn.function(body_of("raise ValueError(f'bad {x}')"))(f32([1]))


def test_a_logged_text_is_ordinary_after_the_trace():
    body = body_of("log.append(f'{x}')\n return x")
    tracefn.function(body)(f32([1]))
    (text,) = body.__globals__["log"]
    assert text.split()
    assert type(pickle.loads(pickle.dumps(text))) is str
