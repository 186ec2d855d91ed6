import ast
import functools
import gc
import linecache
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import tracefn
from autograph.programs import define
from support import model_library
from tracefn.autograph import convert, converted_source, register_source

eqx, linen = model_library("equinox"), model_library("flax.linen")

X = np.float32(-2)
XS = np.array([-2, 3], np.float32)


def magnitude(x, scale=1, *, shift=0):
    if x < 0:
        x = -x
    return x * scale + shift


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args):
        return fn(*args)

    return wrapper


class Base:
    def apply(self, x):
        return x if x > 0 else -x


class Shape(Base):
    def __init__(self, x=0):
        self.__size = x if x > 0 else -x

    def __call__(self, x):
        if x != 0:
            return super().apply(x) + self.__size
        return x

    @classmethod
    def made(cls, x):
        return cls(x).__size

    @staticmethod
    def plain(x):
        return x if x > 0 else -x

    @property
    def sign(self):
        return 1 if self.__size > 0 else 0


class Gate(eqx.Module):
    scale: float

    def __call__(self, x):
        return x * self.scale if x > 0 else self.flip(x)

    def flip(self, x):
        return -x if x < 0 else x


CALLABLES = {
    "helper": magnitude,
    "lambda": lambda x: x if x > 0 else -x,
    "wrapper": logged(magnitude),
    "partial": functools.partial(magnitude, scale=2, shift=-2),
    "callable object": Shape(),
    "bound method": Shape().apply,
    "class method and constructor": Shape.made,
    "static method": Shape.plain,
    "jit": jax.jit(magnitude),
    "checkpoint": jax.checkpoint(magnitude),
    "equinox": Gate(1.0),
    "equinox method": Gate(1.0).flip,
    "Function": tracefn.function(magnitude),
}


@pytest.mark.parametrize("name", CALLABLES)
def test_every_kind_of_callable_is_converted(name):
    helper = CALLABLES[name]
    assert jax.jit(convert(helper))(X) == 2
    assert tracefn.function(lambda x: helper(x))(X) == 2


GRADIENTS = jax.vmap(jax.grad(magnitude))


@pytest.mark.parametrize(
    "fn",
    [
        lambda xs: jax.vmap(magnitude)(xs),
        lambda xs: jax.vmap(fun=Gate(1.0))(xs),
        lambda xs: GRADIENTS(xs) * xs,
        lambda xs: jax.lax.map(magnitude, xs),
        lambda xs: jax.lax.scan(lambda _, x: (0, magnitude(x)), 0, xs)[1],
        lambda xs: jnp.stack([jax.lax.switch(0, [magnitude], x) for x in xs]),
        lambda xs: jnp.stack(jax.tree.map(magnitude, list(xs))),
        lambda xs: jnp.stack(list(map(magnitude, xs))),
        lambda xs: eqx.filter_vmap(magnitude)(xs),
    ],
)
def test_functions_given_to_a_transformation_are_converted(fn):
    assert tracefn.function(fn)(XS).tolist() == [2, 3]


def test_other_library_calls_get_the_original_function():
    def f():
        found = []
        found.append(magnitude)
        return {magnitude: 1}.get(found[0])

    assert convert(f)() == 1


def test_libraries_and_plain_arithmetic_are_left_alone():
    def double(x):
        return 2 * x

    for fn in (double, jnp.sum, jax.nn.relu, len, functools.wraps, dict, np.add):
        assert convert(fn) is fn
    assert "library" in converted_source(jnp.sum)


def test_code_that_python_calls_is_explained_and_can_be_decorated():
    with pytest.raises(TypeError) as caught:
        tracefn.function(lambda x: Shape(x).sign)(X)
    assert "`sign`" in caught.value.__notes__[0]
    assert "tracefn.autograph.convert" in caught.value.__notes__[0]

    class Layers(linen.Module):
        @linen.compact
        @convert
        def __call__(self, xs):
            for x in xs:
                xs = xs + linen.Dense(1)(x[None])
            return xs if xs[0] > 0 else -xs

    params = tracefn.function(Layers().init)(jax.random.key(0), XS)
    assert sorted(params["params"]) == ["Dense_0", "Dense_1"]


def test_recursion_on_python_values_unrolls(function):
    def even(n, x):
        return x if n == 0 else odd(n - 1, x * n)

    @function
    def odd(n, x):
        if n == 0:
            return 2 * x
        return even(n - 1, x * n)

    assert jax.grad(lambda x: function(even)(5, x))(jnp.float32(1)) == 240


def test_the_converted_function_shares_what_the_original_has():
    offset = 1

    def f(x, scale=2):
        """Doc."""
        return x * scale + offset if x else None

    converted = convert(f)
    offset = 5
    assert converted(1) == 7
    assert converted.__globals__ is f.__globals__
    for name in ("co_name", "co_qualname", "co_filename", "co_firstlineno"):
        assert getattr(converted.__code__, name) == getattr(f.__code__, name)
    assert convert(f).__code__ is converted.__code__
    assert convert(converted) is converted


def test_conversion_keeps_nothing_alive():
    gc.disable()
    try:
        shape, f = Shape(), define("def f(x):\n    return x and 1\n")
        assert (convert(shape)(2), convert(f)(2)) == (2, 1)
        references = [weakref.ref(item) for item in (shape, f, f.__code__, convert(f).__code__)]
        f.__globals__.clear()
        del shape, f
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


def test_a_trace_with_run_time_control_flow_does_not_keep_its_instance_alive():
    class Model:
        limit = 3

        @tracefn.function
        def run(self, x):
            for _ in range(9):
                if x > self.limit:
                    break
                x, _ = x + 1, self
            while x > 0 and self.limit:
                x -= 2
            return x

    gc.disable()
    try:
        model = Model()
        assert model.run(X) == 0
        reference = weakref.ref(model)
        del model
        assert reference() is None
    finally:
        gc.enable()


def test_a_global_read_in_a_run_time_block_is_guarded():
    f = define(
        "LIMIT = 4\n"
        "def step(x):\n  return x + STEP if x > 0 else 1.0\n"
        "def f(x):\n  while x < LIMIT:\n    x = step(x)\n  return x\n"
    )
    traced, results = tracefn.function(f), []
    for change in ({"STEP": 1}, {"STEP": 5}, {"LIMIT": 10}):
        f.__globals__.update(change)
        results.append(traced(X))
    assert results == [4, 6, 11]


def test_swapped_code_is_converted_afresh():
    f = define("def f(x):\n    return x and 1\n")
    assert convert(f)(5) == 1
    f.__code__ = define("def f(x):\n    return x and 2\n").__code__
    assert convert(f)(5) == 2


def test_lambdas_on_one_line_are_told_apart():
    low, high = (lambda x: x if x < 0 else 0), (lambda x: x if x > 0 else 0)
    assert (tracefn.function(low)(X), tracefn.function(high)(X)) == (-2, 0)


def test_edited_source_is_not_used(tmp_path):
    path, namespace = tmp_path / "edited.py", {}
    path.write_text("def f(x):\n    return 1 if x else 2\n")
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    path.write_text("def f(x):\n    return 1.0 if x else 2\n")
    assert convert(namespace["f"]) is namespace["f"]
    assert "no longer matches" in converted_source(namespace["f"])


def test_missing_source_is_mentioned_only_if_it_matters():
    namespace = {}
    exec("def f(x, flag):\n    return x if flag else -x", namespace)
    f = namespace["f"]
    assert tracefn.function(f)(X, False) == 2
    for caller in (f, lambda x, flag: f(x, flag)):
        with pytest.raises(TypeError) as caught:
            tracefn.function(caller)(X, np.bool_(False))
        assert "source is not available" in "".join(caught.value.__notes__)


def test_a_cell_compiled_statement_by_statement_is_found():
    text = "import math\nawait thing\ndef f(x):\n    return math.floor(1.5) if x else 0\n"
    linecache.cache["<awaiting cell>"] = (len(text), None, text.splitlines(True), "")
    namespace = {}
    for statement in ast.parse(text).body[::2]:
        exec(compile(ast.Module([statement], []), "<awaiting cell>", "exec"), namespace)
    assert tracefn.function(namespace["f"])(X) == 1


def test_registered_source_stands_in_for_text():
    tree = ast.parse("def f(k):\n    def g(x):\n        return k if x > 0 else -k\n    return g\n")
    before, namespace = ast.dump(tree), {}
    exec(compile(tree, "<no text>", "exec"), namespace)
    register_source(namespace["f"].__code__, tree.body[0])
    assert tracefn.function(namespace["f"](3))(X) == -3
    assert ast.dump(tree) == before


def test_converted_source_is_python_that_shows_the_conversion():
    for fn in (magnitude, tracefn.function(magnitude), functools.partial(magnitude, 1), Shape()):
        source = converted_source(fn)
        assert "flow__.if_(" in source
        assert not any(isinstance(node, ast.If) for node in ast.walk(ast.parse(source)))


@pytest.mark.parametrize(
    "expression",
    [
        "max(x, 0)",
        "min(x, y, 1.5)",
        "max([x, y, -y])",
        "any(v > 1 for v in (x, y))",
        "all([x > 0, y > 0])",
    ],
)
def test_builtins_that_compare_work_on_traced_scalars(expression, agrees):
    agrees(define(f"def f(x, y):\n    return {expression}\n"), (-1.0, 2.0), (1.0, 0.5), (3.0, -4.0))


def test_a_library_finds_the_variables_that_a_text_names():
    frame = pd.DataFrame({"a": [1.0, 2.0, 4.0]})

    def f(x, limit):
        if x.ndim:
            x = x * frame.query("a > @limit").a.sum()
        return x

    assert [tracefn.function(f)(np.ones(1), limit)[0] for limit in (0, 3)] == [7, 4]
