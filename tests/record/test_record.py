"""Every wait has one owner, and the totals are those that JAX announces."""

import collections
import contextlib
import dataclasses
import gc
import json
import sys
import threading
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracefn
from support import model_library, ones
from tracefn._startup.imports import after_import

PREFIX = "/jax/core/compile/"
STAGES = {
    f"{PREFIX}jaxpr_trace_duration": "tracing",
    f"{PREFIX}jaxpr_to_mlir_module_duration": "lowering",
    f"{PREFIX}backend_compile_duration": "compiling",
}
heard, interrupts = [], []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: heard and heard[0].update([STAGES.get(event)])
)


def interrupt(event, *_, **__):
    if interrupts and STAGES.get(event) == "compiling":
        raise interrupts.pop()


tracefn.watch().stop()  # So that this listener comes after tracefn's.
jax.monitoring.register_scalar_listener(interrupt)


@contextlib.contextmanager
def recorded():
    """Gives a dict that then holds the JSON report, and the independent listener's counts."""
    data = {}
    jax.clear_caches()
    heard.append(collections.Counter())
    try:
        with tracefn.watch():
            yield data
            data.update(json.loads(tracefn.report(format="json")), heard=heard[0])
    finally:
        heard.clear()


def owners(data):
    return {(e["name"], e["kind"], e["wrapper"]) for e in data["entries"]}


def loss(x):
    return jnp.sum(jnp.tanh(x) ** 2)


def step(carry, x):
    return carry + x, x


def in_a_thread():
    thread = threading.Thread(target=jax.jit(loss), args=[ones(3)])
    thread.start(), thread.join()


def failing():
    with pytest.raises(TypeError):
        jax.jit(lambda x: jnp.sin(x) @ jnp.ones(5))(ones(3))
    jax.jit(loss)(ones(3))


def after_an_interrupt():
    """Another listener raises as a compile starts, so that JAX never announces its end."""
    interrupts.append(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        jax.jit(loss)(ones(2))
    jax.jit(loss)(ones(3))


JITTED = ("loss", "jit", "jax.jit")
PROGRAMS = {
    "jit": (lambda: jax.jit(loss)(ones(3)), JITTED),
    "grad": (lambda: jax.grad(jax.jit(loss))(ones(3)), JITTED),
    "vmap": (lambda: jax.vmap(jax.jit(loss))(np.ones((2, 3))), JITTED),
    "ahead of time": (lambda: jax.jit(loss).lower(ones(3)).compile(), JITTED),
    "thread": (in_a_thread, JITTED),
    "after an error": (failing, JITTED),
    "after an interrupt": (after_an_interrupt, JITTED),
    "scan": (lambda: jax.lax.scan(step, 0.0, ones(3)), ("step", "jit", "lax.scan")),
    "nnx": (lambda: model_library("flax.nnx").jit(loss)(ones(3)), ("loss", "jit", "nnx.jit")),
    "equinox": (
        lambda: model_library("equinox").filter_jit(loss)(ones(3)),
        ("loss", "jit", "eqx.filter_jit"),
    ),
    "Function": (lambda: tracefn.function(loss)(ones(3)), ("loss", "function", "")),
    "eager operations": (lambda: loss(ones(3)), ("loss", "eager", "")),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_work_has_its_owner_and_the_counts_are_jaxs(name):
    run, owner = PROGRAMS[name]
    with recorded() as data:
        run()
    assert owner in owners(data)
    totals = data["totals"]
    assert {s: totals["announced"][s] for s in STAGES.values()} == {
        s: data["heard"][s] for s in STAGES.values()
    }
    assert sum(entry["compiles"] for entry in data["entries"]) == data["heard"]["compiling"] > 0


def test_a_librarys_compiles_belong_to_the_call_that_the_user_wrote():
    optimizer = model_library("optax").adam(0.1)
    with recorded() as data:
        optimizer.init({"w": np.ones(3, np.float32)})
    (entry,) = data["entries"]
    assert (entry["name"], entry["kind"]) == ("optimizer.init(...)", "library")
    assert entry["file"] == "test_record.py"


def test_a_loop_that_is_made_afresh_is_not_blamed_on_shapes():
    optax = model_library("optax")
    solver, x = optax.lbfgs(), jnp.ones(2)
    state = solver.init(x)
    with tracefn.watch() as seen:
        for _ in range(3):
            value, grad = jax.value_and_grad(loss)(x)
            _, state = solver.update(grad, state, x, value=value, grad=grad, value_fn=loss)
    section = seen.report().partition("solver.update(...)")[2]
    assert "put the step that makes this call under `jax.jit`" in section
    assert "each size" not in section


def test_the_record_keeps_no_function_or_argument_alive():
    class Settings:
        pass

    settings, x = Settings(), jnp.ones(3)
    references = [weakref.ref(settings), weakref.ref(x)]
    with tracefn.watch() as seen:
        jax.jit(lambda x, settings: x + 1, static_argnums=1)(x, settings)
        del settings, x
        jax.clear_caches(), gc.collect()
        assert [reference() for reference in references] == [None, None]
    assert "1 XLA compile" in seen.report()


@pytest.mark.slow
def test_memory_is_bounded_and_totals_are_exact_over_many_compiles():
    """JAX's announcements are made by hand, since XLA would take an hour."""
    event = f"{PREFIX}backend_compile_duration"
    source = (
        "jax.monitoring.record_scalar(event, 0.0, fun_name=name)\n"
        "jax.monitoring.record_event_duration_secs(event, 0.5, fun_name=name)"
    )

    def compile_on_many_lines(start, stop):
        for index in range(start, stop):
            code = compile(source, f"<cell {index // 20}>", "exec")
            exec(code, {"jax": jax, "event": event, "name": f"jit(operation{index % 7})"})

    with tracefn.watch():
        compile_on_many_lines(0, 40_000)
        gc.collect()
        middle = sys.getallocatedblocks()
        compile_on_many_lines(40_000, 100_000)
        gc.collect()
        growth = sys.getallocatedblocks() - middle
        data = json.loads(tracefn.report(format="json"))
    assert growth < 20_000  # Of 60,000 compiles, each would take several.
    assert (data["totals"]["compiles"], data["totals"]["seconds"]) == (100_000, 50_000)
    listed = sum(entry["compiles"] for entry in data["entries"])
    assert listed + data["forgotten"]["compiles"] == 100_000
    assert data["forgotten"]["compiles"] > 0


def test_a_librarys_own_jitted_function_that_keeps_tracing_has_its_cause():
    adam = model_library("optax").scale_by_adam()
    with recorded() as data:
        for size in (2, 3, 4):
            adam.update(ones(size), adam.init(ones(size)))
    (entry,) = (entry for entry in data["entries"] if entry["name"] == "adam.update(...)")
    traces = (event for event in entry["events"] if event["kind"] == "trace")
    first, _, last = (event["causes"][0]["kind"] for event in traces)
    assert (first, last) == ("library", "size")


def test_no_static_field_is_kept_alive_for_longer_than_jax_keeps_it():
    class Tag:
        pass

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Tagged:
        value: object
        tag: object = dataclasses.field(metadata={"static": True})

    def is_kept(use, context):
        params = Tagged(ones(3), Tag())
        reference = weakref.ref(params.tag)
        with context():
            use(params)
        del params
        jax.clear_caches(), gc.collect()
        return reference() is not None

    adam = model_library("optax").scale_by_adam()

    def update(params):
        adam.update(params, adam.init(params))

    assert not is_kept(lambda params: jax.jit(lambda p: p.value + 1)(params), tracefn.watch)
    # Colab's JAX itself keeps the fields of what a library's jitted function was given.
    assert is_kept(update, contextlib.nullcontext) == is_kept(update, tracefn.watch)


def test_the_key_of_a_dict_that_a_plain_function_was_given_is_not_kept_alive(nb):
    nb.run("import weakref\nclass Key: pass\ndef plain(table): return jnp.ones(1)")
    nb.run("table = {Key(): 1}\nreference = weakref.ref(*table)")
    nb.run("y = plain(table)\ndel table")
    gc.collect()
    assert nb["reference"]() is None


def test_a_finder_without_find_spec_does_not_break_an_awaited_import(monkeypatch, tmp_path):
    (tmp_path / "awaited.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    legacy = types.SimpleNamespace(find_module=lambda *_: None)
    monkeypatch.setattr(sys, "meta_path", [legacy, *sys.meta_path])
    heard = []
    after_import("awaited", lambda: heard.append(sys.modules["awaited"]))
    assert [__import__("awaited")] == heard
