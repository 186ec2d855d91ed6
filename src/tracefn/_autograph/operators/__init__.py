"""What converted code calls: plain Python on Python values, and `lax` on traced ones.

Start at `entry_points`. `regions` traces a block apart, and `merging` joins what blocks leave.
"""
