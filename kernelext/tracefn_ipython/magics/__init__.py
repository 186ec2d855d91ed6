"""Parses `%tracefn` and `%%tracefn`.

`commands` has the subcommands, and `definitions` makes Functions from a cell.
"""
