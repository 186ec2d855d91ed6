"""Turns a trace into an executable, and runs it.

Start at `runner`. `plans` picks the program for a call's sizes, `program` compiles it or reuses an
executable with the same `fingerprint`, and `replay` runs it with XLA off.
"""
