"""Control of a CLI that runs in a tmux pane, from outside it or from within."""
