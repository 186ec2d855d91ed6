"""Turns events into causes, fixes and text.

Start at `event_log`. `lineage` and `compile_recorder` name the causes, `explanation` groups them,
and `fixes` says what would help. `watch` does the same for plain `jax.jit`, and `alarms` words
its cards.
"""
