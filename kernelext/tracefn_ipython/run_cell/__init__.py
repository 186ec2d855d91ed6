"""The run form of `%%tracefn`: the cell runs now, traced, and running it again is another call.

Start at `cell`.
"""
