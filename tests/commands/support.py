import sys

COMMAND = [sys.executable, "-m", "claude_orchestrator"]
_OPTIONS = [{"label": label, "description": label} for label in ("Red", "Blue")]


def questions(*texts):
    """The input of an AskUserQuestion call."""
    facts = {"header": "Colour", "multiSelect": False, "options": _OPTIONS}
    return {"questions": [{"question": text, **facts} for text in texts]}
