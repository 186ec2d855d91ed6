"""The one interpreter of jaxprs.

State, open sizes, padding and op-by-op replay are each a rule for it. Start at `interpreter`;
`nested` takes a rule into calls, branches and loops.
"""
