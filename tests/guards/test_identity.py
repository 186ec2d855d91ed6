"""Guards go by what a thing is and where it comes from, never by what it is called."""

import jax
import pytest

import tracefn
from guards.worlds import Twins, world
from support import f32, last_causes, storms_expected

pytestmark = storms_expected

NAMES = ["error", "write", "info", "append", "update", "get", "join", "kv_cache", "load", "time"]
# With NAME for the name: the set-up, the body's statements, and an edit.
PROGRAMS = [
    ("k = 2.0\nclass M:\n def NAME(s, text, v): s.v = v", "m = M(); m.NAME('a', x * k); return m.v", "k = 5.0"),
    ("k = 2.0\nclass M:\n def NAME(s, v): s.v = v\nm = M()", "m.NAME(k); return x * m.v", "k = 5.0"),
    ("c = Box(NAME=2.0)\nclass L:\n def __init__(s): s.NAME = c.NAME", "return x * L().NAME", "c.NAME = 5.0"),
    ("class M:\n k = 2.0\n def NAME(s, v): return v * s.k\nc = Box(m=M())", "return (lambda c: c.m.NAME(x))(c)", "c.m.k = 5.0"),
    ("k = 2.0\ndef NAME(v): c.v = v\nc = Box(v=0.0)", "NAME(k); return x * c.v", "k = 5.0"),
    ("import somelib; c = somelib.Settings(NAME=2.0)", "return x * c.total()", "c.NAME = 5.0"),
    ("import somelib; c = somelib.Settings(NAME={'a': 2.0})", "return x * c.total()", "c.NAME['a'] = 5.0"),
    ("import somelib; c = Box(NAME=2.0)", "other = c; return x * somelib.total(other)", "c.NAME = 5.0"),
    ("import somelib; c = Box(inner=Box(NAME=2.0))", "return x * jax.vmap(lambda _, v=c: somelib.total(v))(x)", "c.inner.NAME = 5.0"),
]  # fmt: skip
LIBRARY = """
import functools
GAINS = [1.0]
def scale(x): return x * GAINS[0]
def total(value):
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    return value if parts is None else sum(map(total, parts.values()))
class Settings:
    def __init__(self, **attributes): vars(self).update(attributes)
    def total(self): return total(self)
class Table:
    def __init__(self): self.gain, self.seen = 2.0, {}
    def row(self, n): return self.seen.setdefault(n, float(n)) * self.gain
    @functools.cached_property
    def summary(self): return [self.gain]
class Schedule:
    def __init__(self): self.turn = 0
    def step(self):
        self.turn += 1
        return 0.5 ** (self.turn // 3)
"""


@pytest.fixture
def install(install):
    install("somelib", LIBRARY)
    return install


@pytest.mark.parametrize("name", NAMES)
def test_an_edit_is_seen_under_any_name(name, install):
    for program in PROGRAMS:
        set_up, statements, edit = (text.replace("NAME", name) for text in program)
        twins = Twins(f"{set_up}\ndef body(x): {statements}", jit_compile=False)
        twins.call(f32([1])), twins.call(f32([1]))
        sets_up = "NAME(k)" in program[1]
        assert twins.function.tracing_count == 1 + sets_up, program
        twins.edit(edit)
        assert twins.call(f32([1])) == 5, program


@pytest.mark.parametrize("name", NAMES)
def test_an_array_is_stored_under_any_name(name):
    twins = Twins(
        f"s = types.SimpleNamespace({name}=jnp.zeros(2))\ndef body(x):\n s.{name} += x\n return x"
    )
    for _ in range(3):
        twins.call(f32([1, 2]))
        twins.agree_on(f"s.{name}")


@pytest.mark.parametrize(
    ("set_up", "statements", "edit"),
    [
        ("k = 2.0; c = Box(v=0.0)\ndef print(v): c.v = v", "print(k); return x * c.v", "k = 5.0"),
        ("k = 2.0; c = Box(v=0.0)\ndef len(v): return v[0]\nrow = [2.0]", "return x * len(row)", "row[0] = 5.0"),
        ("import io; k = 2.0", "out = io.StringIO(); print(k, file=out); return x * float(out.getvalue())", "k = 5.0"),
        ("class Log(list):\n def append(s, v): return s[0]\nlog = Log([2.0])", "return x * log.append(1)", "log[0] = 5.0"),
        ("d = {'a': 1.0, 'b': 1.0}", "out = {}; out['k'] = d.get('a') + d['b']; return x * out['k']", "d['a'] = 4.0"),
        ("k = 2.0; d = {}", "\n global k\n try: k = d['k']\n except KeyError: pass\n return x * k", "k = 5.0"),
        ("d = {'k': 1}", "\n try: d['k']\n except KeyError: return x * 5\n return x", "del d['k']"),
        ("k = 0.0; a = np.zeros(1)", "b = a; b *= 0; b += k; return x * a", "k = 5.0"),
        ("k = 2.0\ndef rate(*_): return k\nalias = rate", "jax.debug.callback(rate, x); return x * alias()", "k = 5.0"),
        ("k = 2.0\n@dataclasses.dataclass\nclass C:\n a: float = 0\n def __post_init__(s): s.a = k\nc = C(); again = dataclasses.replace", "return x * again(c).a", "k = 5.0"),
    ],
)  # fmt: skip
def test_what_only_looks_harmless_is_guarded(set_up, statements, edit):
    twins = Twins(f"{set_up}\ndef body(x): {statements}")
    twins.call(f32([1]))
    twins.edit(edit)
    assert twins.call(f32([1])) == 5


def test_an_object_that_no_library_is_handed_is_guarded_narrowly(install):
    twins = Twins(
        "import somelib; c = Box(lr=2.0, step=0)\n"
        "def loss(x, c): return somelib.scale(x) * c.lr\ndef body(x): return jax.grad(loss)(x, c)"
    )
    for _ in range(3):
        twins.call(f32(1))
        twins.edit("c.step += 1")
    assert twins.function.tracing_count == 1


def test_a_librarys_own_cache_settles_and_hides_no_edit(install):
    twins = Twins("import somelib; table = somelib.Table()\ndef body(x): return x * table.row(3)")
    for _ in range(3):
        twins.call(f32(1))
        twins.edit("table.summary")
    assert twins.function.tracing_count == 2  # The second showed that it is only a cache.
    twins.edit("table.gain = 5.0")
    assert twins.call(f32(1)) == 15
    assert last_causes(twins.function) == [("guard", "table.gain", "2.0", "5.0")]


def test_a_frames_cached_attributes_cost_no_trace():
    twins = Twins(
        "import pandas as pd; df = pd.DataFrame({'a': [1.0, 2]})\ndef body(x): return x * df.a.sum()"
    )
    twins.call(f32(1))
    twins.edit("df.index.is_unique, df.columns.inferred_type, df.index.values")
    twins.call(f32(1))
    assert twins.function.tracing_count == 1


def test_a_librarys_schedule_is_stepped_by_each_call(install):
    twins = Twins("import somelib; s = somelib.Schedule()\ndef body(x): return x * s.step()")
    assert [twins.call(f32(1)) for _ in range(7)][-1] == 0.25


@pytest.mark.parametrize("body", ["lambda x: somelib.scale(x)", "somelib.scale"])
def test_a_librarys_other_state_is_seen_after_clear_caches(body, install):
    names = world(f"import somelib; f = tracefn.jit({body})")
    f = names["f"]
    concrete = f.get_concrete_function(f32(1))
    names["somelib"].GAINS[0] = 5.0
    assert f(f32(1)) == 1
    jax.clear_caches()
    assert (f.concrete_functions, f(f32(1)), concrete(f32(1))) == ([], 5, 1)


def test_an_installed_package_that_calls_tracefn_is_the_users(install):
    own = install("ownlib", "import tracefn\nGAIN = 1.0\nf = tracefn.function(lambda x: x * GAIN)")
    own.f(f32(1))
    own.GAIN = 5.0
    assert own.f(f32(1)) == 5


def test_a_librarys_function_may_be_replaced(install):
    f = tracefn.function(
        (names := world("import somelib\ndef body(x): return somelib.scale(x)"))["body"]
    )
    f(f32(1))
    names["somelib"].scale = lambda x: x * 5
    assert f(f32(1)) == 5
