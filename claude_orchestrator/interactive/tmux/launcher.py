"""Becomes the program that a file describes. Run as a script in a tmux pane; imports none of ours.

The file, which is deleted at once, keeps arguments and secrets away from tmux and from shells.
"""

import json
import os
import signal
import sys

_FROM_THE_PANE = ("TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TMUX", "TMUX_PANE")


def main(path: str) -> None:
    with open(path, "rb") as file:
        argv, cwd, env = json.load(file)
    os.unlink(path)
    env |= {name: os.environ[name] for name in _FROM_THE_PANE if name in os.environ}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(cwd)
        os.execvpe(argv[0], argv, env | {"PWD": cwd})
    except OSError as error:
        sys.exit(f"{argv[0]} could not be started in {cwd}: {error.strerror}")


if __name__ == "__main__":
    main(sys.argv[1])
