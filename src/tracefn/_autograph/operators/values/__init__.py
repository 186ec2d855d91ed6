"""Keeps Python's meaning for operations on a *traced Python number*.

That is a JAX scalar which a run-time branch or loop has put where plain Python would have an int, a
float or a bool, such as a loop's counter. It must give Python's answer, or raise.

- `arithmetic` has the operators, with `int_bounds` to prove most of them safe.
- `builtins` has `abs`, `sum`, `max` and the like.
- `introspection` refuses what would tell the two apart, such as `isinstance` or `str`.
- `texts` refuses to compute with the text of any traced value.
- `symbolic_indices` does a like job for a symbolic dimension that is used as an index.
"""
