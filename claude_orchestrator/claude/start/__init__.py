"""Starting the CLI: its flags, settings, instructions and environment."""
