"""Variables, checks and call-time captures: what changes from call to call without a new trace.

Start at `variable`. `discharge` turns a trace's reads and writes into inputs and outputs, and
`write_back` stores the new values after a call.
"""
