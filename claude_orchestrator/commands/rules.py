"""`claude-orchestrator rules`."""

from __future__ import annotations

import argparse

import claude_orchestrator as co
from claude_orchestrator.commands.parser import Commands
from claude_orchestrator.text import printable

_SCOPES = ("global", "user", "project")


def register(commands: Commands) -> None:
    parser = commands.add_parser("rules", help="add, show or delete standing instructions")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for scope, aliases, where in (("global", ["user"], "every"), ("project", [], "this")):
        add = actions.add_parser(scope, aliases=aliases, help=f"add a rule for {where} project")
        add.add_argument("name", help="the file to add it to, such as api")
        add.add_argument("text", nargs="+", help="the rule")
        add.set_defaults(handler=_add, scope=scope)
    show = actions.add_parser("show", help="print the rules")
    show.add_argument("scope", nargs="?", choices=_SCOPES, help="default: both")
    show.set_defaults(handler=_show)
    delete = actions.add_parser("delete", help="delete a file of rules")
    delete.add_argument("scope", choices=_SCOPES)
    delete.add_argument("name")
    delete.set_defaults(handler=_delete)


def _add(args: argparse.Namespace) -> None:
    print(printable(f"Added to {_rules(args.scope).add(args.name, ' '.join(args.text))}"))


def _show(args: argparse.Namespace) -> None:
    for rules in map(_rules, [args.scope] if args.scope else ["global", "project"]):
        files = [
            f"{rules.folder / name}.md\n{text.rstrip()}" for name, text in rules.show().items()
        ]
        print(printable("\n\n".join(files) or f"No rules in {rules.folder}"))


def _delete(args: argparse.Namespace) -> None:
    rules = _rules(args.scope)
    rules.delete(args.name)
    print(printable(f"Deleted {args.name} from {rules.folder}"))


def _rules(scope: str) -> co.Rules:
    return co.Rules.project() if scope == "project" else co.Rules.user()
