"""From Python to a program."""
