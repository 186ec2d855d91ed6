"""Notices that a global, or anything else that a body read, has changed.

`bytecode` finds the names that code mentions, and `read_finder` follows them to values. `guards`
tests those on each call, and says what changed. Start there. `body_writes` finds what the body
itself changes, and `held_arrays` the arrays that are inputs.
"""
