"""Whether this process traces. Finding that out imports nothing of OpenTelemetry."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Mapping

_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def is_on() -> bool:
    return has_provider() or has_exporter()


def has_provider() -> bool:
    """Whether the program has set a TracerProvider. To import the API, as `mcp` does, sets none."""
    if "opentelemetry.trace" not in sys.modules or _is_disabled(os.environ):
        return False
    api = importlib.import_module("opentelemetry.trace")
    # With this variable, to ask for the provider would make one, or raise.
    if "OTEL_PYTHON_TRACER_PROVIDER" in os.environ and not getattr(api, "_TRACER_PROVIDER", None):
        return False
    return not isinstance(
        api.get_tracer_provider(), api.ProxyTracerProvider | api.NoOpTracerProvider
    )


def has_exporter() -> bool:
    """Whether the variables ask for OTLP, and the package for their protocol is installed."""
    if not asks_for_otlp(os.environ):
        return False
    from importlib.util import find_spec

    # Asked for the exporter itself, `find_spec` would import the packages above it.
    found = find_spec("opentelemetry")
    folders = (found and found.submodule_search_locations) or ()
    return any(os.path.isdir(f"{folder}/exporter/otlp/proto/{transport()}") for folder in folders)


def asks_for_otlp(env: Mapping[str, str]) -> bool:
    if _is_disabled(env):
        return False
    if exporters := env.get("OTEL_TRACES_EXPORTER", "").strip().lower():
        return "otlp" in map(str.strip, exporters.split(","))
    return bool(_otlp_setting(env, "ENDPOINT"))


def transport() -> str:
    return "grpc" if _otlp_setting(os.environ, "PROTOCOL").lower() == "grpc" else "http"


def patience(usual: float) -> float:
    """The seconds to wait for an export."""
    chosen = os.environ.get("OTEL_BSP_EXPORT_TIMEOUT", "").strip()
    return int(chosen) / 1000 if chosen.isdecimal() and len(chosen) < 8 else usual


def captures_content() -> bool:
    chosen = os.environ.get(_CONTENT_VARIABLE, "").strip().lower()
    return chosen in ("true", "span_only", "span_and_event")


def _otlp_setting(env: Mapping[str, str], name: str) -> str:
    of_traces = env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return (of_traces or env.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def _is_disabled(env: Mapping[str, str]) -> bool:
    return env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
