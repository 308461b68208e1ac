"""Every decision about an interactive CLI, as code that does no I/O and reads no clock."""
