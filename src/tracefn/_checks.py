"""Assertions on values that are known only at run time."""

from typing import Any

from jax.experimental import checkify


def check(pred: Any, msg: str = "check failed") -> None:
    """Raises `CheckError` with `msg`, on every call, unless all of `pred` is true."""
    checkify.check(pred, msg.replace("{", "{{").replace("}", "}}"))
