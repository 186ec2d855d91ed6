"""The toolkit for Python objects, shared by signatures, guards, control flow and run cells.

`containers` and `trees` take a value apart, `places` reads and writes what it holds, `search`
looks through it, and `snapshots` notices and undoes changes. `ownership` says whose code it is.
"""
