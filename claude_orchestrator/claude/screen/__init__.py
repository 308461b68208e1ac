"""The CLI on a terminal: what it shows, and the keys that it takes."""
