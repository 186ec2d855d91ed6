"""Polymorphic JAX functions that say why they retrace and never go stale."""
