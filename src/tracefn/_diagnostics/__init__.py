"""From events to causes, fixes and text."""
