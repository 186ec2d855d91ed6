"""What is known of a cell from its text alone: its names, its blocks and their operations."""
