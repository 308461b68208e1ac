"""Interactive sessions: the real CLI on a pty or in a tmux pane."""
