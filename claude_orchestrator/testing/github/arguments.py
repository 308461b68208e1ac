"""Checks of the arguments that tests give."""

from __future__ import annotations

import math
import re

from claude_orchestrator.checking import check_type
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.repository import checked_branch


def check_amount(name: str, value: float, kind: type[float] = float) -> None:
    check_type(name, value, kind)
    if not 0 <= value < math.inf:
        raise InvalidInput(f"{name} must be zero or more, and finite, not {value}.")


def check_branch(name: str, branch: str) -> None:
    check_type(name, branch, str)
    try:
        if checked_branch(branch) == branch:
            return
    except InvalidInput:
        pass
    raise InvalidInput(f"{name} {branch!r:.80} is not a branch's name. Give one such as 'main'.")


def check_form(name: str, value: str, form: str, example: str) -> None:
    check_type(name, value, str)
    if not re.fullmatch(form, value, re.ASCII):
        raise InvalidInput(f"{name} cannot be {value!r:.80}. Give one such as {example!r}.")
