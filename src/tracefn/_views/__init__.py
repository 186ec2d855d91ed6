"""What a notebook shows of an owner, as text and HTML.

Start at `overviews`.
"""
