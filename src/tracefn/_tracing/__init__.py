"""Turns a body into a program, by running it once on traced values.

Start at `trace`. `results` takes apart what the body returns, and `errors` rewords what it raises.
`held_state` and `argument_changes` deal with what it does to objects.
"""
