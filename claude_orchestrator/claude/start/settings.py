"""The part of the user's own settings that a restricted CLI still needs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import InvalidInput

# Sign-in, provider and model. Hooks, plugins and whatever allows a tool stay behind.
_CARRIED = (
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "forceLoginMethod",
    "forceLoginOrgUUID",
    "model",
    "modelOverrides",
    "effortLevel",
)


def config_folder(env: Mapping[str, str]) -> Path:
    """Where a CLI with this environment keeps the user's settings and conversations."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude"))


def user_settings(env: Mapping[str, str]) -> tuple[dict[str, str], dict[str, Any]]:
    """The variables that the user's settings.json sets, and the settings to hand back."""
    path = config_folder(env) / "settings.json"
    try:
        data = json.loads(path.read_bytes().strip(b" \t\r\n") or b"{}")
        settings = {name: data[name] for name in _CARRIED if data.get(name) is not None}
        if denied := (data.get("permissions") or {}).get("deny"):
            settings["permissions"] = {"deny": denied}
        variables = {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in (data.get("env") or {}).items()
            if value is not None
        }
    except (FileNotFoundError, NotADirectoryError):
        return {}, {}
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        # Going on without it could send the work to another provider or account.
        raise InvalidInput(
            f"{path} cannot be read as settings: {error}. Make it one valid JSON object.",
            code="SETTINGS_INVALID",
        ) from None
    return variables, settings
