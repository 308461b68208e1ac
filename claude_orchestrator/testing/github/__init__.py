"""A GitHub on loopback, for the real `gh` and git to talk to."""
