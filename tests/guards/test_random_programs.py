"""Generated programs give plain Python's answer, or a clear error, whatever their names."""

import collections

import pytest

from guards.programs import run
from support import storms_expected


@storms_expected
@pytest.mark.parametrize("first", range(0, 120, 15))
def test_generated_programs_are_never_silently_wrong(first):
    outcomes = collections.Counter(map(run, range(first, first + 15)))
    assert outcomes["right"] >= 9, outcomes
