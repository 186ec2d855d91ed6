"""The IPython extension of tracefn."""
