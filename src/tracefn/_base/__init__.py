"""What every other folder needs, and that knows nothing of tracing.

Errors, events, options, settings, thread modes and short descriptions of values. JAX's version
differences are in `compat`, and all reading of its messages is in `jax_messages`.
"""
