"""`claude-orchestrator launch` and `claude-orchestrator self`."""

from __future__ import annotations

import argparse
import shlex

import claude_orchestrator as co
from claude_orchestrator.commands.parser import Commands
from claude_orchestrator.text import printable

_ABOUT_DIALOGS = (
    "If .mcp.json has a new server, the restart waits until a person approves it in the pane, so "
    "tell them. A server added with plain `claude mcp add` needs no approval."
)


def register(commands: Commands) -> None:
    launch = commands.add_parser("launch", help="start Claude in tmux, where it can restart itself")
    launch.add_argument("--debug", action="store_true", help="start it with --debug")
    launch.add_argument("--cwd", help="the folder to work in (default: this one)")
    launch.add_argument("--trust", action="store_true", help="accept the trust dialog")
    launch.add_argument("args", nargs="*", metavar="-- ARG", help="further arguments for claude")
    _add_pane_flags(launch, "claude")
    launch.set_defaults(handler=_launch)

    own = commands.add_parser("self", help="restart or compact the Claude that runs this command")
    actions = own.add_subparsers(required=True, metavar="ACTION")
    restart = actions.add_parser("restart", help="resume in a new CLI when this turn ends")
    restart.add_argument("words", nargs="*", metavar="MESSAGE", help="the wake-up message")
    compact = actions.add_parser("compact", help="compact the conversation when this turn ends")
    compact.add_argument("words", nargs="*", metavar="INSTRUCTION", help="what the summary keeps")
    for name, parser in (("restart", restart), ("compact", compact)):
        parser.add_argument("--message", help="the wake-up message; '' for none")
        _add_pane_flags(parser, "this pane")
        parser.set_defaults(handler=_restart_or_compact, action=name)


def _add_pane_flags(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--session", help=f"a tmux session or pane id (default: {default})")
    parser.add_argument("--socket", help="the path of the tmux server's socket")


def _launch(args: argparse.Namespace) -> None:
    tmux = _named(args)
    # Without the separator, --debug would take a first prompt for its own optional value.
    debug = ["--debug", *(["--"] if args.args and args.args[0][:1] != "-" else [])]
    tmux.launch([*(debug if args.debug else []), *args.args], cwd=args.cwd, trust=args.trust)
    attach = ["tmux", *(["-S", args.socket] if args.socket else []), "attach", "-t", tmux.target]
    print(printable(f"Claude is ready. To watch it: {shlex.join(attach)}"))


def _restart_or_compact(args: argparse.Namespace) -> None:
    tmux = _named(args) if args.session or args.socket else co.TmuxController.current()
    words, log = " ".join(args.words), tmux.log_path
    if args.action == "restart":
        outcome = tmux.restart(words or args.message)
    else:
        outcome = tmux.compact(words, message=args.message)
    noun = "restart" if args.action == "restart" else "compaction"
    said = {
        "scheduled": f"The {noun} is scheduled. It begins when this turn ends, so end it now.",
        "done": f"The {noun} is complete.",
        "unneeded": "There was too little to compact.",
    }
    print(printable(f"{said[outcome]} Log: {log}"))
    if (args.action, outcome) == ("restart", "scheduled"):
        print(_ABOUT_DIALOGS)


def _named(args: argparse.Namespace) -> co.TmuxController:
    return co.TmuxController(args.session or "claude", args.socket)
