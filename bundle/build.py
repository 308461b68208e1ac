"""Build the desktop bundle: `python bundle/build.py OUT_DIR`. It needs Node's `npx`."""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

PACKER = "@anthropic-ai/mcpb@2.1.2"
ROOT = Path(__file__).resolve().parents[1]
_PACKAGES = ("claude_orchestrator", "claude_orchestrator_mcp")


def build(out: Path) -> Path:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    out.mkdir(parents=True, exist_ok=True)
    bundle = out.resolve() / f"claude-orchestrator-{project['version']}.mcpb"
    # The packer takes in all that it finds, so it gets a folder with nothing else in it.
    with tempfile.TemporaryDirectory() as staging:
        _stage(Path(staging), project)
        pack = ["npx", "--yes", PACKER, "pack", staging, str(bundle)]
        subprocess.run(pack, check=True, stdout=sys.stderr)
    return bundle


def _stage(staging: Path, project: dict[str, Any]) -> None:
    for package in _PACKAGES:
        left_out = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(ROOT / package, staging / package, ignore=left_out)
    shutil.copy(ROOT / "LICENSE", staging)
    shutil.copy(ROOT / "bundle" / "server.py", staging)
    manifest = json.loads((ROOT / "bundle" / "manifest.json").read_text())
    manifest["version"] = project["version"]
    (staging / "manifest.json").write_text(json.dumps(manifest, indent=2))
    # Our code runs from the bundle's folder, so uv installs only what that code needs.
    needs = project["dependencies"] + project["optional-dependencies"]["mcp"]
    (staging / "pyproject.toml").write_text(
        "[project]\n"
        'name = "claude-orchestrator-bundle"\n'
        f'version = "{project["version"]}"\n'
        f'requires-python = "{project["requires-python"]}"\n'
        f"dependencies = {json.dumps(needs, indent=4)}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, help="where to write the .mcpb file")
    out = parser.parse_args().out_dir
    if shutil.which("npx") is None:
        sys.exit("`npx` was not found. Install Node 20 or later.")
    try:
        print(build(out))
    except subprocess.CalledProcessError:
        sys.exit(f"{PACKER} failed, for the reason given above.")


if __name__ == "__main__":
    main()
