"""The JSON lines that the CLI reads and writes, and what they add up to."""
