"""The toolkit for Python objects, shared by signatures, guards, control flow and run cells.

`containers` and `trees` take a value apart, `places` reads and writes what it holds, `walk` visits
all that it reaches, and `snapshots` notices and undoes changes. `classify` says whose code or data
a thing is.
"""
