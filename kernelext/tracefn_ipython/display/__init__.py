"""Turns the library's plain data into text and HTML outputs. Start at `notes`."""
