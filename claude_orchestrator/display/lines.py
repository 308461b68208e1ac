"""Events as plain lines for people."""

from __future__ import annotations

import json

from claude_orchestrator.claude.stream import events
from claude_orchestrator.text import dollars, one_line, printable

_WIDTH = 110
_SUBJECT_KEYS = ("command", "file_path", "pattern", "url", "query", "description")


def describe(event: events.Event, *, whole: bool = False) -> str | None:
    """Describe the event in text that is safe for a terminal. Return None for a minor event.

    With `whole`, prompts, replies and outputs are not cut to one line.
    """

    def shown(text: str) -> str:
        return printable(text.strip()).replace("\n", "\n    ") if whole else one_line(text, _WIDTH)

    match event:
        case events.AttemptStarted(attempt=number, prompt=prompt):
            return f"{'Prompt' if number == 1 else f'Attempt {number}'}: {shown(prompt)}"
        case events.AssistantMessage(text=text, tool_calls=calls) if text or calls:
            lines = [f"Claude: {shown(text)}"] if text else []
            lines += [f"  {one_line(call.name)} {shown(subject_of(call))}" for call in calls]
            return "\n".join(lines)
        case events.ToolResults(results=results):
            listed = [result for result in results if result.text and (whole or result.is_error)]
            lines = [f"  {'Error' if r.is_error else 'Result'}: {shown(r.text)}" for r in listed]
            return "\n".join(lines) or None
        case events.ToolDenied(name=name):
            return f"  Denied: {one_line(name)}"
        case events.Steered(text=text):
            return f"Steered: {shown(text)}"
        case events.CallPending(call=call):
            return f"  Waiting for an answer: {one_line(call.name)} {shown(subject_of(call))}"
        case events.CallAnswered(allowed=allowed):
            return f"  Answered: {'allowed' if allowed else 'denied'}"
        case events.ApiRetry(status=status, delay=delay):
            return f"The API failed ({status or 'no answer'}); trying again in {delay:.0f} s"
        case events.RateLimitEvent(rate_limit=limit) if limit.status != "allowed":
            return f"Usage limit: {one_line(limit.status)}"
        case events.TurnEnded(is_error=failed, cost_usd=cost):
            return f"Turn {'failed' if failed else 'ended'}, cost {dollars(cost)}"
        case events.CommandEnded(purpose=purpose, name=name, passed=passed, output=output):
            step = one_line(purpose).replace("_", " ").capitalize()
            verdict = f"{step} {'passed' if passed else 'failed'}: {one_line(name)}"
            said = output if whole else "" if passed else output.strip().rpartition("\n")[2]
            return f"{verdict}\n    {shown(said)}" if said.strip() else verdict
    return None


def subject_of(call: events.ToolCall) -> str:
    subject = next((call.input[key] for key in _SUBJECT_KEYS if key in call.input), None)
    return str(subject) if subject else json.dumps(call.input, ensure_ascii=False)
