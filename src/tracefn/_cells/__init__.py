"""Runs a notebook's cell as Python, with its stretches of array work as Functions.

Take this loop body:

    rows = rng.integers(0, 256, 32)
    w = w - rate * jax.grad(loss)(w, X[rows])
    history.append(float(w[0]))

`syntax` finds the **blocks** of a cell, which are runs of statements with no control flow, and
takes each apart into **operations** such as one call or one subscript. The control flow around them
stays Python's own. When a block is first reached, an `observation` of the real values finds
its **spans**: here, from `jax.grad` to the assignment of `w`, and then `w[0]`. Each span runs as a
**region**, which is a Function whose traces must be pure. All else runs as it stands, and so does
a span whose region declines the call. From then on a generated **plan** repeats those decisions.

Start at `cell`, and then `blocks`.
"""
