"""The arguments of `publish`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypedDict

from claude_orchestrator.checking import check_variables
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.options import Option, check_options, parsed, positive
from claude_orchestrator.policy import Policy
from claude_orchestrator.records import Record
from claude_orchestrator.repository import checked_branch
from claude_orchestrator.text import brief

# GitHub's own limits, in characters.
MAX_TITLE, MAX_BODY, _MAX_LABEL = 256, 65_536, 50
_MOST_NAMES = 100
_REVIEWER = re.compile(r"[A-Za-z0-9][\w-]{0,99}(?:\[bot\]|/[\w.-]{1,100})?", re.ASCII)


def _text(name: str, text: str, most: int) -> str:
    if len(text) > most:
        raise InvalidInput(
            f"The {name} has {len(text):,} characters, and GitHub takes {most:,}. Shorten it."
        )
    if re.search(r"[\0\ud800-\udfff]", text):
        raise InvalidInput(f"The {name} holds a NUL or a lone surrogate. Remove it.")
    return text


def _line(name: str, text: str, most: int) -> str:
    if not (line := " ".join(_text(name, text.strip(), most).split())):
        raise InvalidInput(f"The {name} is empty. Give one, or leave it out.")
    return line


def _listed(name: str, given: str | Sequence[str]) -> list[str]:
    if len(names := [given] if isinstance(given, str) else list(given)) > _MOST_NAMES:
        raise InvalidInput(f"{name} has {len(names):,} items. Give at most {_MOST_NAMES}.")
    return names


def _labels(name: str, given: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys(_line("label", text, _MAX_LABEL) for text in _listed(name, given)))


def _reviewers(name: str, given: str | Sequence[str]) -> list[str]:
    names = [text.strip().removeprefix("@") for text in _listed(name, given)]
    for text in (text for text in names if not _REVIEWER.fullmatch(text)):
        raise InvalidInput(
            f"{name} has {brief(text)}. Give one login or 'organization/team' to an item."
        )
    return list(dict.fromkeys(names))


def _rounds(name: str, count: int) -> int:
    if count < 0:
        raise InvalidInput(f"{name} must be zero or more, not {count}.")
    return count


class PublishOptions(TypedDict, total=False):
    """The options of every `publish` method, apart from `wait`."""

    title: Annotated[str | None, Option(parse=lambda name, text: _line(name, text, MAX_TITLE))]
    """The pull request's title. The default is the commit message, or else the prompt."""

    body: Annotated[str | None, Option(parse=lambda name, text: _text(name, text, MAX_BODY))]
    """The pull request's description. The default says what was asked, what changed, which checks
    passed and what it cost, followed by the repository's template."""

    base: Annotated[str | None, Option(parse=lambda name, branch: checked_branch(branch, name))]
    """The branch on GitHub to merge into. The default is the run's own `base`, if GitHub has a
    branch of that name, and otherwise the repository's default branch."""

    draft: Annotated[bool, Option(default=False)]
    """Open the pull request as a draft. A draft is never merged."""

    labels: Annotated[str | Sequence[str] | None, Option(default=(), parse=_labels)]
    """Labels to add to the pull request."""

    reviewers: Annotated[str | Sequence[str] | None, Option(default=(), parse=_reviewers)]
    """Whom to ask for a review, each as a login or as `"organization/team"`."""

    repair: Annotated[int, Option(default=0, parse=_rounds)]
    """How many times Claude may be asked to repair the pull request. A repair answers a failed
    check, a request for changes or a conflict. Repairs by earlier calls count too. The default is
    0."""

    merge: Annotated[bool, Option(default=False)]
    """Wait for the checks, and merge the pull request if they pass. It does not wait for a person's
    approval."""

    timeout: Annotated[float | None, Option(default=21_600, parse=positive)]
    """The seconds that the whole call may take, with its repairs. The default is 21600, which is
    six hours; give `None` for no limit."""

    env: Mapping[str, str | None] | None
    """Environment variables for repairs, in place of the run's. Their values are never stored, so
    give them again if another process started the work."""

    policy: Policy | None
    """A limit on what this call may do. It applies as well as the policy that the work ran under.
    It must allow publishing, the work itself and its repairs."""

    progress: bool | None
    """Show progress on stderr, or in a notebook's cell. The default is to do so only for a
    batch."""


class PublishConfig(Record):
    """Those of the options that the keeper needs, once parsed."""

    title: str | None
    body: str | None
    base: str | None
    draft: bool
    labels: Sequence[str]
    reviewers: Sequence[str]
    repair: int
    merge: bool
    timeout: float | None


def publish_config(given: Mapping[str, Any]) -> PublishConfig:
    check_options(given, PublishOptions, "wait")
    check_variables(given.get("env"))
    values = parsed(given, PublishOptions)
    return PublishConfig(**{name: values[name] for name in PublishConfig._fields})
