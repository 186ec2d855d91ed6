"""Every kind of cause: its path, both values, and the fix."""

import collections
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from support import f32, i32, last_causes, model_library, on_compile, ones, storms_expected
from tracefn import ArraySpec, function

pytestmark = storms_expected


class Plain:
    def __init__(self, rate=1):
        self.rate = rate


def new_class():
    return collections.namedtuple("Params", "w")


@functools.partial(jax.tree_util.register_dataclass, data_fields=["w"], meta_fields=["mode"])
@dataclasses.dataclass
class State:
    w: jax.Array
    mode: str


def batch(**changes):
    return {"x": ones(4), "deep": [State(ones(2), "train")]} | changes


# The two arguments, the cause, and the start of the first fix. A change that is meant has none.
KINDS = [
    (ones(4), ones(4, 4), ("rank", "arg", "f32[4]", "f32[4,4]"), "# reshape `arg`"),
    (ones(4), ones(4, dtype="int32"), ("dtype", "arg", "f32[4]", "i32[4]"), "arg = jnp.asarray(arg, jnp.float32)"),
    (jnp.asarray(0.0), f32(0), ("weak_type", "arg", "weak f32[]", "f32[]"), "arg = jnp.asarray(arg, jnp.float32)"),
    (0.1, 0.2, ("python_value", "arg", "0.1", "0.2"), '@tracefn.function(dynamic=("arg",))'),
    ("a", "b", ("python_value", "arg", "'a'", "'b'"), None),
    (1, 1.0, ("python_type", "arg", "1", "1.0"), "# always pass `arg` as one type"),
    (1.0, f32(1), ("python_type", "arg", "1.0", "f32[]"), "arg = jnp.asarray(arg, jnp.float32)"),
    (batch(), batch(y=ones(1)), ("structure", "arg['y']", "absent", "f32[1]"), "# keep `arg['y']` the same"),
    ([1], [1, 2], ("structure", "arg", "a list of 1", "a list of 2"), "# keep `arg` the same"),
    ([1], (1,), ("structure", "arg", "a list of 1", "a tuple of 1"), "arg = list(arg)"),
    (None, ones(1), ("structure", "arg", "None", "f32[1]"), "# keep `arg` the same"),
    (Plain(), Plain(), ("identity", "arg", "<Plain>", "another <Plain>"), "# define `arg` once"),
    (Plain(), Plain(2), ("object", "arg", "<Plain>", "another <Plain>"), "# make `arg` a pytree"),
    (lambda x: x, lambda x: x, ("identity", "arg", "<lambda>", "another <lambda>"), "# define `arg` once"),
    (functools.partial(max, 1), functools.partial(max, 1), ("identity", "arg", "partial(<function max>)", "another partial(<function max>)"), "# define `arg` once"),
    (batch(), batch(deep=[State(ones(2), "eval")]), ("static_field", "arg['deep'][0].mode", "'train'", "'eval'"), None),
    (new_class()(1), new_class()(1), ("class_redefined", "arg", "the old class Params", "the new class Params"), "# define the class of `arg`"),
    (jax.random.PRNGKey(0), jax.random.key(0), ("key_style", "arg", "u32[2]", "key<fry>[]"), "arg = jax.random.wrap_key_data("),
]  # fmt: skip


@pytest.mark.parametrize(("first", "second", "cause", "fix"), KINDS, ids=[k[2][0] for k in KINDS])
def test_a_changed_argument_is_named_with_both_values_and_a_fix(first, second, cause, fix):
    f = function(lambda arg: None)
    for arg in (first, second):
        f(arg)
    assert last_causes(f) == [cause]
    assert f.fixes()[0].code.startswith(fix) if fix else f.fixes() == []
    assert f"{cause[2]} → {cause[3]}" in f.explain()


def test_one_size_change_names_the_axis_and_is_harmless():
    f = function(lambda batch: batch["x"].sum())
    f({"x": ones(32, 8)}), f({"x": ones(17, 8)})
    assert last_causes(f) == [("size", "batch['x']", "f32[32,8]", "f32[17,8]")]
    assert "axis 0 changed; harmless once" in f.explain()
    assert f.fixes() == []


def test_every_difference_from_the_nearest_signature_is_given():
    f = function(lambda a, b, c, d: None)
    f(ones(1), 1, "x", 1), f(ones(9), 9, "z", 9), f(ones(2, dtype="int32"), 1, "y", 1)
    assert last_causes(f) == [
        ("dtype", "a", "f32[1]", "i32[2]"),
        ("size", "a", "f32[1]", "i32[2]"),
        ("python_value", "c", "'x'", "'y'"),
    ]


def test_one_difference_is_preferred_to_a_more_recent_two():
    f = function(lambda x: None)
    f(ones(32)), f(ones(17)), f(ones(32, dtype="int32"))
    assert last_causes(f) == [("dtype", "x", "f32[32]", "i32[32]")]


def test_a_new_instance_as_self_is_named():
    class Model:
        @function
        def apply(self, x):
            return x

    first, second = Model(), Model()
    first.apply(f32(1)), second.apply(f32(1))
    assert last_causes(second.apply) == [("identity", "self", "<Model>", "another <Model>")]


def test_a_redefinition_says_which_kind_and_keeps_the_events():
    namespace = {"__name__": "redefinitions", "function": function}
    for source, how in [
        ("@function\ndef f(x): return x + 1", None),
        ("# comment\n@function\ndef f(x): return x + 1", "run again, unchanged"),
        ("@function\ndef f(x): return x * 2", "edited"),
    ]:
        exec(source, namespace)
        f = namespace["f"]
        f(f32(1))
        if how:
            assert last_causes(f) == [("function_redefined", "f", "its definition", how)]
    assert [event.kind for event in f.events] == [
        "trace",
        "compile",
        "trace",
        "reuse",
        "trace",
        "compile",
    ]
    assert (f.tracing_count, f.compile_count) == (1, 1)


def test_wrapping_in_a_loop_is_named():
    for _ in range(2):
        f = function(lambda x: x)
        f(f32(1))
    assert last_causes(f) == [("function_redefined", "<lambda>", "its definition", "wrapped again")]
    assert "outside the loop" in f.fixes()[0].code


def test_clearing_and_relaxing_are_named():
    f = function(lambda x: x + 1, reduce_retracing=True)
    f(ones(1)), f.clear_cache(), f(ones(1))
    assert (last_causes(f)[0][0], f.compile_count) == ("cache_cleared", 2)
    f(ones(2))
    assert last_causes(f) == [
        ("size", "x", "f32[1]", "f32[2]"),
        ("relaxed", "", "", "(x: f32[None])"),
    ]


def test_a_compile_for_another_placement_names_the_parameter_and_mends_the_variable():
    f, cpus = function(lambda w, batch: w + batch["x"]), jax.devices("cpu")
    x = np.ones(2, np.float32)
    for device, before in ((cpus[1], "uncommitted"), (cpus[2], "committed to cpu:1")):
        loose, placed = {"x": ones(2)}, {"x": jax.device_put(x, device)}
        f(x, loose), f(x, loose)
        f(x, placed)
        expected = ("placement", "batch['x']", before, f"committed to cpu:{device.id}")
        assert last_causes(f, "compile") == [expected]
    assert (f.tracing_count, f.compile_count) == (1, 3)
    assert f.fixes()[0].code == """loose['x'] = jax.device_put(loose['x'], jax.devices("cpu")[1])"""


def test_a_compile_for_another_sharding_names_both():
    f, mesh = function(lambda x: x + 1), jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("d",))
    for spec in (jax.P(), jax.P(), jax.P("d")):
        f(jax.device_put(np.ones(2), jax.NamedSharding(mesh, spec)))
    expected = ("sharding", "x", "P() over 2 devices", "P('d') over 2 devices")
    assert (last_causes(f, "compile"), f.tracing_count) == ([expected], 1)


def test_a_new_size_under_a_general_trace_is_named_and_padding_is_offered():
    f = function(lambda x: x.mean(), input_signature=[ArraySpec([None])])
    f(ones(3)), f(ones(4)), f(ones(5))
    assert last_causes(f, "compile") == [("new_size", "x", "f32[4]", "f32[5]")]
    assert "a symbolic dimension saves traces, not compiles" in f.explain()
    assert "pad=True)` may help" in f.explain()
    f.fixes()
    assert "Fix: @tracefn.function(input_signature=..., pad=True)" in f.explain()


def test_a_compile_for_a_transformation_is_expected():
    f = function(lambda x: jnp.sin(x))
    f(f32(1)), jax.grad(f)(f32(1))
    assert last_causes(f, "compile")[0][::3] == ("transformation", "under jax.grad or jax.jvp")
    jax.vmap(f)(ones(3))
    assert last_causes(f, "compile")[0][::3] == ("transformation", "under jax.vmap")
    assert (f.tracing_count, f.compile_count, f.fixes()) == (1, 3, [])


def test_a_compile_after_jax_clears_its_caches_is_counted():
    f, x = function(lambda x: x + 1), i32(1)
    f(x), f(x), jax.clear_caches(), f(x)
    assert last_causes(f) == [("cache_cleared", "", "", "`jax.clear_caches()` was called")]
    assert (f.tracing_count, f.compile_count) == (2, 2)


def test_hundreds_of_retraces_read_as_a_few_lines_and_long_values_are_cut():
    f = function(lambda step, text: None)
    for step in range(300):
        f(step, "x" * 1000 + str(step))
    lines = f.explain().splitlines()
    assert lines[0] == "<lambda>: 300 calls, 300 traces, 1 XLA compile"
    assert len(lines) < 15
    assert max(map(len, lines)) < 250
    assert isinstance(f.events[0], tracefn.Event)


def test_closures_that_hold_different_values_do_not_look_equal():
    optax = model_library("optax")
    update = function(lambda opt, g: opt.update(g, opt.init(g))[0])
    update(optax.sgd(0.1), ones(1)), update(optax.sgd(0.5), ones(1))
    assert "looks equal" not in update.explain()
    assert "-0.1 → -0.5" in update.explain()
    update(optax.sgd(0.5), ones(1))
    assert {cause[0] for cause in last_causes(update)} == {"identity"}


def test_an_instance_with_other_attributes_does_not_look_equal():
    class Model(Plain):
        @function
        def apply(self, x):
            return x * self.rate

    first, second = Model(1), Model(2)
    first.apply(f32(1)), second.apply(f32(1))
    assert "it holds `self.rate`: 1 → 2" in second.apply.explain()


def test_a_factory_is_not_told_to_wrap_once():
    def make(scale):
        return function(lambda x: x * scale)

    for scale in (1.0, 2.0):
        f = make(scale)
        f(f32(1))
    assert last_causes(f) == [("closure", "scale", "1.0", "2.0")]
    assert f.fixes()[0].code == "# wrap one function, and pass `scale` to it as an array"


def test_the_static_fields_of_many_layers_are_one_row_with_their_name():
    nnx = model_library("flax.nnx")
    model = nnx.Sequential(*[nnx.Dropout(0.1, rngs=nnx.Rngs(i)) for i in range(5)])
    f = function(lambda model, x: model(x))
    f(model, ones(2)), model.eval(), f(model, ones(2))
    (row,) = (line for line in f.explain().splitlines() if "deterministic" in line)
    assert f.fixes() == []
    assert row.split()[:6] == ["model.layers….deterministic", "5", "fields", "False", "→", "True"]


def test_a_cast_of_a_tree_is_one_row_and_pushes_out_no_other():
    f = function(lambda params, x, mode: None)
    for dtype, size in (("float32", 1), ("bfloat16", 2)):
        f({f"w{i}": ones(2, dtype=dtype) for i in range(61)}, ones(size), dtype)
    rows = [" ".join(line.split()) for line in f.explain().splitlines()]
    assert rows[2:] == [
        "params 61 arrays f32 → bf16 the dtype changed 1 trace, 1 compile",
        "x f32[1] → f32[2] axis 0 changed; harmless once with the above",
        "mode 'float32' → 'bfloat16' a Python str is part of the signature with the above",
    ]


def test_the_compile_after_turning_xla_on_has_a_row():
    f = function(lambda x: x + 1, jit_compile=False)
    f(f32(1))
    f.jit_compile = True
    f(f32(1))
    assert f.explain().splitlines()[2].endswith("its first run with XLA   1 compile")


def with_callback(x):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), "float32"), x)


def test_a_program_that_is_made_again_says_why_it_compiles_again():
    tracefn.config.max_shared_executables = 8
    for _ in range(2):
        f = function(with_callback)
        f(f32(1))
    assert "not reused: `pure_callback` at line" in f.explain()


def test_an_interrupted_compile_is_not_counted():
    def interrupt(_):
        raise KeyboardInterrupt

    f = function(lambda x: x * 41)
    function(lambda x: x)(f32(1))  # So that tracefn is listening first.
    with on_compile("started", interrupt), pytest.raises(KeyboardInterrupt):
        f(f32(1))
    assert (f.compile_count, f.events[-1].kind) == (0, "interruption")
    assert (f(f32(1)), f.compile_count) == (41, 1)
    assert last_causes(f, "compile") == [("retry", "", "", "")]
