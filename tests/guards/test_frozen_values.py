"""What no guard can follow is named in one warning, and limits and costs are explained."""

import re
import warnings

import numpy as np
import pytest

from guards.worlds import Twins, world
from support import f32, ones, storms_expected
from tracefn import FrozenValueWarning, function
from tracefn._guards import read_finder
from tracefn._objects import trees

pytestmark = storms_expected

# The set-up, a number that the body multiplies by, and what the warning says.
UNFOLLOWED = [
    ("keys = iter([1.0, 2.0, 3.0])", "next(keys)", "advances the iterator `keys`"),
    ("keys = (n for n in range(1, 9))", "next(keys)", "advances the iterator `keys`"),
    ("c = Box(steps=itertools.count(1))", "(lambda c: next(c.steps))(c)", "iterator `c.steps`"),
    ("draw = iter([1.0, 2.0, 3.0]).__next__", "draw()", "advances the iterator"),
    ("g = jax.vmap(functools.partial(lambda x, it: x * next(it), it=itertools.count()))", "g(x)", "iterator"),
    ("import io; file = io.StringIO('2')", "len(file.read())", "reads the file `file`"),
    ("import pathlib", "len(pathlib.Path(os.devnull).read_text())", "reads a file"),
    ("def size():\n with open(os.devnull) as file: return len(file.read())", "size()", "reads a file"),
    ("import hashlib; h = hashlib.sha256()", "h.digest()[0]", "`h`, a HASH whose state is hidden"),
    ("k1 = 2; n = 1", "globals()[f'k{n}']", "looks up a name that it works out"),
    ("big = np.ones(1 << 18)", "big[:2]", "large NumPy array in `big`"),
    ("s = Box(t=0)\ndef rate():\n s.t += 1\n return 0.5 ** (s.t // 100)", "rate()", "changes `s.t` and reads it"),
]  # fmt: skip


@pytest.mark.parametrize(("set_up", "factor", "text"), UNFOLLOWED)
def test_one_warning_gives_the_line_and_the_explanation_keeps_it(set_up, factor, text):
    f = function(world(f"{set_up}\ndef body(x): return x * {factor}")["body"])
    with pytest.warns(FrozenValueWarning, match=rf"{re.escape(text)}.* at line \d+ \(`") as said:
        f(ones(2)), f(ones(2)), f(ones(1, 2))
    assert len(said) == 1
    assert str(said[0].message) in f.explain()


@pytest.mark.parametrize(
    ("set_up", "statement"),
    [
        ("traces = itertools.count()", "next(traces)"),
        ("import logging; log = logging.getLogger('a'); n = 0", "global n; n += 1; log.debug('%d', n)"),
        ("import io; out = io.StringIO()", "print('traced', file=out); out.write('again')"),
        ("lock = threading.Lock()", "lock.acquire(); lock.release()"),
        ("import datetime, re; day = datetime.date(2000, 1, 1); p = re.compile('a')", "x *= day.day + p.groups"),
        ("big = np.ones(1 << 18); big.flags.writeable = False", "x *= big[0]"),
        ("big = np.ones(1 << 18)", "x *= big.shape[0] / len(big)"),
        ("k = 2", "x *= globals()['k']"),
        ("", "open(os.devnull, 'w').close()"),
    ],
)  # fmt: skip
def test_what_cannot_change_the_answer_raises_no_alarm(set_up, statement):
    twins = Twins(f"{set_up}\ndef body(x):\n {statement}\n return x")
    twins.call(ones(2)), twins.call(ones(3)), twins.call(ones(2))
    assert twins.function.tracing_count == 2


def test_assume_constant_is_neither_guarded_nor_warned_of():
    names = world(
        "big = np.ones(1 << 18); c = Box(table={'k': 2.0}, lr=1.0)\n"
        "def body(x): return x * big[0] * sum(c.table.values()) * c.lr"
    )
    inner = function(names["body"], assume_constant=["big", "c.table"])
    for f in (inner, function(lambda x: inner(x))):
        names["c"].lr = 1.0
        before = f(f32(1))
        names["c"].table["other"] = 0.0
        names["big"][-1] += 1
        traces = f.tracing_count
        assert (f(f32(1)), f.tracing_count) == (before, traces)
        names["c"].lr = 3.0
        assert f(f32(1)) == 3 * before


def test_assume_constant_in_a_cell(nb):
    nb.run("big = np.ones(1 << 18)")
    assert "⚠" in nb.run("%%tracefn\ndef f(x): return x * big[0]\ny = f(x)").text
    assert (
        "⚠"
        not in nb.run("%%tracefn --assume-constant big\ndef g(x): return x * big[0]\ny = g(x)").text
    )


@pytest.mark.parametrize("paths", [["a b"], [""], [3], 3, ["a..b"]])
def test_assume_constant_takes_only_paths(paths):
    with pytest.raises((TypeError, ValueError), match="`assume_constant` takes paths"):
        function(lambda: None, assume_constant=paths)


def test_a_costly_guard_is_named_with_a_fix_that_removes_it():
    names = world(
        "vocab = dict.fromkeys(range(5000), 1)\ndef body(x): return x * max(vocab.values())"
    )
    f = function(names["body"])
    f(f32(1))
    offer = re.search(r"checks 5,000 values under `vocab`.*`(assume_constant=.*)`", f.explain())
    fixed = function(names["body"], **eval(f"dict({offer[1]})"))
    fixed(f32(1))
    assert "checks" not in fixed.explain()


@pytest.mark.parametrize(
    "lookup",
    ["vocab[word]", "vocab.get(word, 0)", "vocab[PAD]", "(lambda t: t.vocab[PAD])(tokenizer)"],
)
def test_one_item_of_a_table_is_guarded_alone(lookup):
    twins = Twins(
        "vocab = {n: n for n in range(5000)}; PAD = 3; tokenizer = Box(vocab=vocab)\n"
        f"def body(x, word): return x * {lookup}"
    )
    twins.call(f32(1), 3)
    twins.edit("vocab[4] = 0")
    twins.call(f32(1), 3)
    assert twins.function.tracing_count == 1
    twins.edit("vocab[3] = 7")
    assert twins.call(f32(1), 3) == 7


def test_a_long_chain_is_guarded_to_its_end():
    twins = Twins(
        "last = head = Box(v=1.0, next=None)\n"
        "for _ in range(3000): head = Box(v=0.0, next=head)\n"
        "def body(x):\n node = head\n while node.next: node = node.next\n return x * node.v",
        autograph=False,
    )
    twins.call(f32(1))
    twins.edit("last.v = 5.0")
    assert twins.call(f32(1)) == 5
    assert len(twins.function.events[-2].causes[0].path) <= 300


@pytest.mark.parametrize("limit", ["MAX_OBJECTS", "MAX_ITEMS"])
def test_a_graph_over_the_limit_is_warned_of(limit, monkeypatch):
    monkeypatch.setattr(read_finder, limit, 100)
    body = world("rows = [[n] for n in range(200)]\ndef body(x): return x * max(rows)[0]")["body"]
    with pytest.warns(
        FrozenValueWarning, match=r'over 100 \w+ through `rows`.*constant=\["rows"\]'
    ):
        assert function(body)(f32(1)) == 199
    with warnings.catch_warnings(action="error"):
        function(body, assume_constant="rows")(f32(1))


def test_an_argument_over_the_limit_is_refused():
    with pytest.raises(
        ValueError, match=r"`rows` brings the call to over 1,000,000 parts.*asarray"
    ):
        function(lambda rows: rows)([0] * (trees.MAX_PARTS + 1))


def test_a_concrete_function_says_that_it_repeats_a_counter():
    f = function(world("s = Box(t=0)\ndef body(x):\n s.t += 1\n return x * s.t")["body"])
    concrete = f.get_concrete_function(f32(1))
    assert concrete(f32(1)) == 1
    with pytest.warns(FrozenValueWarning, match="this ConcreteFunction keeps"):
        concrete(f32(1))
    np.testing.assert_equal(float(f(f32(1))), 2)
