"""A region: some array work of a run cell, as a Function that may have no effects.

Start at `region`.
"""
