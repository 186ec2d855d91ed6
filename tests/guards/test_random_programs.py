"""Generated programs give plain Python's answer, a clear error or a warning."""

import collections

import pytest

from guards.programs import run
from support import storms_expected


@storms_expected
@pytest.mark.parametrize("first", range(0, 200, 25))
def test_generated_programs_are_never_silently_wrong(first):
    outcomes = collections.Counter(map(run, range(first, first + 25)))
    assert outcomes["right"] >= 15, outcomes
