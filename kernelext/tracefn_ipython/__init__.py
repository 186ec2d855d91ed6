"""The IPython extension and the pytest plugin of tracefn.

pytest imports this package in every run, so it must import nothing itself.
"""
