"""Snapshots, changes, worktrees and the clone cache."""
