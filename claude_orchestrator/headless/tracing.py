"""A run's span under the GenAI conventions, and the variables with which the CLI adds its own."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from claude_orchestrator.headless.spec import ResultRecord, RunSpec, RunState
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.jobs.traced import traced
from claude_orchestrator.tracing import switch
from claude_orchestrator.tracing.facts import OURS, Ending, Trace

_AGENT = "claude-code"
_TELEMETRY = "CLAUDE_CODE_ENABLE_TELEMETRY"


def traced_run(folder: JobFolder, *, detach: bool) -> AbstractContextManager[Trace | None]:
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.agent.name": _AGENT,
    }
    return traced(f"invoke_agent {_AGENT}", folder, attributes, describe_run, detach=detach)


def cli_variables(env: Mapping[str, str]) -> dict[str, str]:
    """What a CLI with this environment still needs in order to send its spans."""
    if not (switch.asks_for_otlp(env) and switch.is_on()):
        return {}
    defaults = {
        "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        # By itself it would wait 2 s at its exit for a collector that does not answer.
        "CLAUDE_CODE_OTEL_SHUTDOWN_TIMEOUT_MS": "500",
    }
    added = {name: value for name, value in defaults.items() if name not in env}
    if _TELEMETRY not in env:
        added |= {_TELEMETRY: "1", "OTEL_TRACES_EXPORTER": "otlp"}
        # Settings may rely on "otlp" here. "console" would write among the events.
        for name in env.keys() & {"OTEL_METRICS_EXPORTER", "OTEL_LOGS_EXPORTER"}:
            added[name] = "otlp" if "otlp" in env[name] else "none"
    return added


def describe_run(folder: JobFolder) -> Ending:
    spec, state = folder.read("spec", RunSpec), folder.read_state(RunState)
    attributes: dict[str, Any] = {
        "gen_ai.conversation.id": state.session_id,
        "gen_ai.request.model": spec.model,
        f"{OURS}turn_of": state.turn_of,
        f"{OURS}follows": spec.follows,
    }
    content = {"gen_ai.input.messages": _messages("user", spec.prompt)}
    if folder.has("result"):
        result = folder.read("result", ResultRecord)
        attributes |= _spending(result)
        reason = "error" if state.error else "stop"
        content["gen_ai.output.messages"] = _messages(
            "assistant", result.text, finish_reason=reason
        )
    return Ending(attributes=attributes, content=content)


def _spending(result: ResultRecord) -> dict[str, Any]:
    usage = result.usage
    read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
    return {
        "gen_ai.response.model": result.model,
        # The conventions count cached tokens as input, and Anthropic's API does not.
        "gen_ai.usage.input_tokens": usage["input_tokens"] + read + written,
        "gen_ai.usage.output_tokens": usage["output_tokens"],
        "gen_ai.usage.cache_read.input_tokens": read,
        "gen_ai.usage.cache_write.input_tokens": written,
        "gen_ai.usage.cost": result.cost_usd,
        f"{OURS}attempts": result.attempts,
    }


def _messages(role: str, text: str, **more: str) -> str:
    parts = [{"type": "text", "content": text}]
    return json.dumps([{"role": role, "parts": parts, **more}], ensure_ascii=False)
