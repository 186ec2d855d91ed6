"""From a call to its signature."""
