"""Runs one program twice, as plain Python and traced, each in a namespace of its own."""

import itertools
import linecache
import warnings

import numpy as np

import tracefn

PRELUDE = """\
import argparse, array, collections, contextvars, dataclasses, enum, functools, itertools, operator
import os, sys, threading, types, typing, weakref
import jax, jax.numpy as jnp, numpy as np, tracefn
class Box:
    def __init__(self, **attributes): self.__dict__.update(attributes)
"""
_numbers = itertools.count()


def world(source):
    """The namespace of a script, whose source can be found as a cell's can."""
    source, filename = PRELUDE + source + "\n", f"<world {next(_numbers)}>"
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename
    namespace = {"__name__": "__main__"}
    exec(compile(source, filename, "exec"), namespace)
    return namespace


class Twins:
    """`source` defines `body`. Every call and edit is made in both worlds."""

    def __init__(self, source, **options):
        self.plain, self.traced = world(source), world(source)
        self.function = tracefn.function(self.traced["body"], **options)

    def edit(self, statement):
        for namespace in (self.plain, self.traced):
            exec(statement, namespace)

    def call(self, *args):
        """Checks one call, and gives its result."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tracefn.RetracingWarning)
            actual = self.function(*args)
        np.testing.assert_allclose(actual, self.plain["body"](*args), rtol=1e-5, atol=1e-6)
        return np.asarray(actual)

    def agree_on(self, expression):
        actual, expected = (eval(expression, names) for names in (self.traced, self.plain))
        np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-5, atol=1e-6)
