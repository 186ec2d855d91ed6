"""Makes one trace serve many sizes.

`symbolic` has the open sizes and what a body assumed of them, and `thresholds` finds their ranges.
`specializing` gives the program for exact sizes, and `padding` one for a whole bucket.
"""
