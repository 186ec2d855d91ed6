import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tracefn
from autograph.programs import Generator, define
from tracefn.autograph import convert

SEEDED = settings(derandomize=True, database=None, deadline=None)
programs = st.integers(0, 2**32).map(lambda seed: Generator(random.Random(seed)).program())
numbers = st.integers(0, 6)
calls = st.lists(st.tuples(numbers, numbers, st.tuples(*[numbers] * 3)), min_size=8, max_size=8)


@settings(SEEDED, max_examples=150)
@given(programs, calls)
def test_random_programs_are_python_on_python_values(source, calls):
    f = define(source)
    converted = convert(f)
    assert converted is not f
    assert [converted(*call) for call in calls] == [f(*call) for call in calls]


@settings(SEEDED, max_examples=30)
@given(programs, calls, st.booleans())
def test_random_programs_match_python_on_traced_values(source, calls, jit_compile):
    f = define(source)
    traced = tracefn.function(f, jit_compile=jit_compile)
    for call in calls:
        result = traced(*(np.array(argument, np.int32) for argument in call))
        assert tuple(map(int, result)) == f(*call)
    assert traced.tracing_count == 1
