"""What happens inside a run cell while it is traced, and how its names come out.

Start at `in_cell`.
"""
