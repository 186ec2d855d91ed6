"""The JAX settings that change what a body traces to."""

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax

from .compat import current_mesh, enable_x64, named_axes

flags: Any = jax.config
"""Its attributes are made at run time, so type checkers do not know them."""

# Each version of JAX has only some of these.
_KNOWN_FLAGS = """
    enable_x64 default_matmul_precision numpy_dtype_promotion numpy_rank_promotion default_prng_impl
    threefry_partitionable random_seed_offset disable_jit explicit_x64_dtypes softmax_custom_jvp
    allow_f16_reductions high_dynamic_range_gumbel random_normal_mode legacy_random_uniform
    accurate_erf_inv accurate_logistic accurate_default_erfc tanh_sech_jvp use_hlo_logistic_lowering
    check_static_indices
"""
_FLAGS = tuple(f"jax_{flag}" for flag in _KNOWN_FLAGS.split() if hasattr(flags, f"jax_{flag}"))
NAMES = (*_FLAGS, "mesh", "named axes")
_read_flags = operator.attrgetter(*_FLAGS)

Settings = tuple[Any, ...]


def current_settings() -> Settings:
    """The values of `NAMES` in this thread."""
    return (*_read_flags(jax.config), jax.sharding.get_abstract_mesh(), named_axes())


def is_debugging_numbers() -> bool:
    """Whether JAX raises for a NaN or an infinity in any result."""
    return bool(flags.jax_debug_nans or flags.jax_debug_infs)


def setting_text(value: object) -> str:
    if isinstance(value, jax.sharding.AbstractMesh):
        return "no mesh" if value.empty else f"Mesh({dict(value.shape)})"
    return str(getattr(value, "value", value))


def manager_of(name: str) -> Callable[[Any], contextlib.AbstractContextManager[object]] | None:
    """What sets a setting for the length of a block, if JAX has that for it."""
    return enable_x64 if name == "jax_enable_x64" else getattr(jax, name.removeprefix("jax_"), None)


def carry_settings() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Lets another thread take on this one's settings, which JAX keeps per thread."""
    managers = [
        (manager, getattr(jax.config, name))
        for name in (*_FLAGS, "jax_default_device")
        if (manager := manager_of(name)) is not None
    ]
    mesh = current_mesh()

    @contextlib.contextmanager
    def carried() -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for manager, value in managers:
                stack.enter_context(manager(value))
            if mesh is not None:
                stack.enter_context(jax.set_mesh(mesh))
            yield

    return carried
