"""Turns a function's source into source that calls the operators. Start at `functions`."""
