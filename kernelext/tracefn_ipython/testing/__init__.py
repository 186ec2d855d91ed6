"""The pytest plugin, which turns notebooks into regression tests. Start at `plugin`."""
