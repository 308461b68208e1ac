"""The MCP inspector and the desktop bundle. These need Node and uv, and their registries."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.mcp_adapter.clients import COMMAND, on_stdio
from tests.support import PROJECT

pytestmark = [pytest.mark.node, pytest.mark.timeout(600)]

# Node 20 cannot run later versions.
INSPECTOR = "@modelcontextprotocol/inspector@0.15.0"
PACKER = "@anthropic-ai/mcpb@2.1.2"
# Pins what those two depend on, where a new release could otherwise break the install on any day.
PUBLISHED_BEFORE = "2026-12-01"
# Read before a test's fresh HOME hides them: where the package managers keep settings and caches.
_HOME = os.path.expanduser("~")
_MANAGERS = {
    "npm_config_userconfig": f"{_HOME}/.npmrc",
    "npm_config_cache": f"{_HOME}/.npm",
    "UV_CACHE_DIR": f"{_HOME}/.cache/uv",
}
# What a desktop host does with a manifest and the user's answers, by the packer's own code.
_RESOLVE = """
import { getMcpConfigForManifest } from "@anthropic-ai/mcpb";
const options = { ...JSON.parse(process.argv[1]), systemDirs: {}, pathSeparator: "/" };
console.log(JSON.stringify(await getMcpConfigForManifest(options)));
"""


@pytest.fixture(autouse=True)
def package_managers(model):
    os.environ.update(_MANAGERS | dict(os.environ), npm_config_before=PUBLISHED_BEFORE)


def output_of(*argv, cwd):
    done = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_inspector_lists_and_calls_tools(model, repo, tmp_path):
    model.when().reply("Inspected")
    os.environ |= {"CLAUDE_MCP_LOCAL_ROOTS": str(repo), "CLAUDE_MCP_TOOLSETS": "all"}

    def inspect(*flags):
        return json.loads(
            output_of("npx", "-y", INSPECTOR, "--cli", *COMMAND, *flags, cwd=tmp_path)
        )

    def call(tool, *arguments):
        return inspect("--method", "tools/call", "--tool-name", tool, "--tool-arg", *arguments)

    names = {tool["name"] for tool in inspect("--method", "tools/list")["tools"]}
    assert {"claude_run_local", "claude_interactive_tail", "run_bash", "self_claude"} <= names
    job_id = call("claude_run_local", f"cwd={repo}", "prompt=Go")["structuredContent"]["job_id"]
    found = call("claude_get_session", f"session={job_id}", "wait_s=40")["structuredContent"]
    assert found["local_job"]["result"] == "Inspected"
    refused = call("claude_run_local", f"cwd={tmp_path}", "prompt=Go")
    assert refused["isError"] and "REPO_NOT_ALLOWED" in refused["content"][0]["text"]


def test_the_unpacked_bundle_serves_with_the_users_settings(model, repo, tmp_path):
    bundle = output_of(sys.executable, PROJECT / "bundle/build.py", "out", cwd=tmp_path).strip()
    unpacked = tmp_path / "un packed"
    with zipfile.ZipFile(bundle) as archive:
        assert not [name for name in archive.namelist() if name.endswith((".pyc", ".lock"))]
        archive.extractall(unpacked)
    output_of("npm", "install", "--prefix", tmp_path, PACKER, cwd=tmp_path)

    def started(**answers):
        manifest = json.loads((unpacked / "manifest.json").read_text())
        options = {"manifest": manifest, "extensionPath": str(unpacked), "userConfig": answers}
        script = ["node", "--input-type=module", "-e", _RESOLVE, json.dumps(options)]
        config = json.loads(output_of(*script, cwd=tmp_path))
        return on_stdio(command=[config["command"], *config["args"]], **config["env"])

    with started(folder=str(repo)) as mcp:
        assert "claude_run_local" in mcp.tools() and "run_bash" not in mcp.tools()
        assert mcp.error("claude_list_jobs")["code"] == "LOCAL_RUNS_DISABLED"

    model.when().write("x.txt", "x").reply("From the bundle")
    roots = [str(unpacked), str(repo)]
    with started(
        folder=str(repo), roots=roots, toolsets="local, shell", allowed="ls,printenv"
    ) as mcp:
        assert mcp.run(repo, permission_mode="acceptEdits")["result"] == "From the bundle"
        assert "x.txt" in mcp.call("run_bash", command="ls")["stdout"]
        assert str(unpacked) not in mcp.call("run_bash", command="printenv PATH")["stdout"]
        assert mcp.error("run_bash", command="touch m")["code"] == "COMMAND_NOT_ALLOWED"
