"""The objects that users hold: Function, ConcreteFunction, gradients and cancellation.

They check arguments and hand over to `_dispatch`. Start at `function`.
"""
