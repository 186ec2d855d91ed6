"""Notices that a global, or anything else that a body read, has changed.

`bytecode` reads code into values, `fates` says which of them can reach a result, and `read_finder`
follows their paths to objects. `guards` tests those on each call, and says what changed. Start
there. `witness` watches the body run, `volatile` lists what no guard can follow, `body_writes`
finds what the body itself changes, and `held_arrays` the arrays that are inputs.
"""
