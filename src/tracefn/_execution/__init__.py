"""From a program to an executable."""
