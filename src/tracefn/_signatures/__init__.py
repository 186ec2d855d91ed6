"""Turns a call into its signature: all that decides which trace serves it.

Start at `calls`. `binding` matches arguments to parameters, `generalizing` opens sizes, and
`differences` says how two signatures differ.
"""
