"""What a rule, a pattern or a command is taken to mean, with no CLI."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pathspec import GitIgnoreSpec

import claude_orchestrator as co
from claude_orchestrator.claude.options.tools import enforceable
from claude_orchestrator.claude.start import path_rules
from claude_orchestrator.claude.start.skills import harmless
from claude_orchestrator.headless.options import run_config
from claude_orchestrator.jobs.bash import first_program
from claude_orchestrator.workspace.sandboxing import secret_names

ROOT = Path("/h/work/repo")
FOLDERS = path_rules.Folders(root=ROOT, cwd=ROOT, home=Path("/h"), worktree=Path("/store/w"))


@pytest.mark.parametrize(
    ("rule", "copy"),
    [
        ("Read(//h/work/repo/.env)", "Read(//store/w/.env)"),
        ("Read(/h/work/repo/.env)", "Read(//store/w/.env)"),
        ("Read(~/work/repo/keys/**)", "Read(//store/w/keys/**)"),
        ("Read(~/*/repo/.env)", "Read(//store/w/.env)"),
        ("Edit(~/**/*.pem)", "Edit(//store/w/**/*.pem)"),
        ("Read(~/work)", "Read(//store/w/**)"),
        ("Read(../repo/.env)", "Read(//store/w/.env)"),
        ("Read(~/other/.env)", None),
        ("Edit(//h/work/repo/**)", None),
    ],
)
def test_a_rule_about_the_checkout_is_about_the_worktree_too(rule, copy):
    rules = path_rules.restricting([rule], ROOT, ROOT, FOLDERS)
    copies = [found for found in rules if "/store/w" in found]
    assert copy in copies if copy else copies == []


PARTS = st.lists(st.sampled_from(["a", "b", "*", "**"]), min_size=1, max_size=5)
NAMES = st.lists(st.sampled_from("ab"), min_size=1, max_size=3)


@given(PARTS, NAMES, NAMES)
def test_a_pattern_seen_from_a_folder_matches_the_same_files(parts, folder, rest):
    def matches(patterns, path):
        return GitIgnoreSpec.from_lines(f"/{pattern}" for pattern in patterns).match_file(path)

    pattern, inner = "/".join(parts), "/".join(rest)
    seen = path_rules.within(f"/{pattern}", Path("/", *folder))
    assert matches(seen, inner) == matches([pattern], "/".join([*folder, inner]))


@pytest.mark.parametrize(
    "rule",
    [
        *("read(.env)", "Raed(.env)", "Read(.env", "Read($HOME/.ssh/**)", 'Read(".env")'),
        *("WebFetch(https://example.com)", "mcp__db__query(drop)"),
        *("Read(*.{key,pem})", "Read(c.key:*)", "Read(.env,b.key)"),
    ],
)
def test_a_denial_that_the_cli_would_pass_over_is_refused(rule):
    with pytest.raises(co.InvalidInput):
        enforceable(rule)


@pytest.mark.parametrize(
    "rule",
    ["MultiEdit", "TodoWrite", "LS", "mcp__*", "Bash(echo (a) b)", "Agent(Explore)", "Brief"],
)
def test_other_denials_stay_as_they_are(rule):
    assert enforceable(rule) == rule


def test_a_denial_is_mended_if_it_can_be_and_is_not_judged_if_its_tool_is_not_offered():
    assert enforceable("Bash(git push:* --force)") == "Bash(git push * --force)"
    for rule in ("WebFetch(https://example.com)", "Fetch(*)", "Bash(rm"):
        assert rule.startswith(enforceable(rule, ["Read"]))


@pytest.mark.parametrize(
    "pattern",
    ["../tests", "a/../../b", "./tests", "~/x", "/usr/lib", "{repo}/a.txt", ".git/", "", "# x",
     "!x", "tests\\unit", " tests/", "tests/,conftest.py", "{tests,spec}/"],
)  # fmt: skip
def test_a_pattern_that_protects_nothing_is_refused(repo, pattern):
    with pytest.raises(co.InvalidInput, match="can match no file"):
        run_config("hi", {"cwd": repo, "protect": [pattern.replace("{repo}", str(repo))]})


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("pytets -q", "pytets"),
        ("  # first\nCI=1 A='x y' pytets|tail", "pytets"),
        ("PYTHONPATH=src 'pytets'", "pytets"),
        ("./check.sh", None),
        ("bin/check", None),
        ("PATH=bin:$PATH check", None),
        ("check () { true; }; check", None),
        ("$CHECK -q", None),
        ("X=$(which a b); $X", None),
    ],
)
def test_the_program_of_a_check_is_its_first_plain_word(command, program):
    assert first_program(command) == program


@pytest.mark.parametrize(
    "front",
    [
        "description: Use when: asked\nallowed-tools: Bash\nhooks:\n  Stop: []",
        '{description: "Use when: asked", hooks: {Stop: []}, permissionMode: acceptEdits}',
        'x: &h {hooks: {Stop: []}}\n<<: *h\n"allowed-tools": Bash\ndescription: "Use when: asked"',
        "description: Use when: asked\r\nmcpServers: [{a: {command: x}}]\r\nmemory: user",
    ],
)
def test_front_matter_keeps_only_what_grants_nothing(front):
    _, kept, body = harmless(f"---\n{front}\n---\nThe body").split("---\n")
    assert (yaml.safe_load(kept), body) == ({"description": "Use when: asked"}, "The body")


def test_a_key_is_known_by_its_name_its_form_or_its_value():
    secrets = {
        "ANTHROPIC_AUTH_TOKEN": "a-company-token",
        "COPY": "Bearer a-company-token",
        "GH_TOKEN": "x",
        "INPUT_GITHUB_TOKEN": "y",
        "MINE": "ghp_" + "a" * 36,
    }
    others = {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": "9", "GITHUB_PATH": "/p", "PATH": "/bin:x"}
    assert secret_names(secrets | others) == list(secrets)


@pytest.mark.parametrize(
    "fields",
    [
        {"hidden": "~/notes"},
        {"hidden": ["*.pem"]},
        {"hidden": ["$HOME/notes"]},
        {"writable": [""]},
        {"domains": ["https://example.com"]},
        {"domains": ["*"]},
        {"domains": ["*.com"]},
    ],
)
def test_a_sandbox_that_would_not_mean_what_it_says_is_refused(fields):
    with pytest.raises(co.InvalidInput, match=next(iter(fields))):
        co.Sandbox(**fields)


def test_a_call_can_only_narrow_the_sandbox_of_a_policy(repo):
    forced = co.Sandbox(writable=["~/cache"], hidden=["~/notes"], domains=["a.com", "b.com"])
    policy = co.Policy(**co.Policy(roots=[repo], sandbox=forced).to_dict())

    def given_to(**options):
        return run_config("hi", {"cwd": repo, "policy": policy, **options}).sandbox

    assert given_to() == given_to(sandbox=False) == given_to(sandbox=True) == forced
    narrower = {"writable": ["~/cache/uv"], "domains": ["a.com"]}
    assert given_to(sandbox=co.Sandbox(**narrower)) == co.Sandbox(hidden=["~/notes"], **narrower)
    for wider in ({"writable": ["~/cache/.."]}, {"writable": [".."]}, {"domains": ["c.com"]}):
        with pytest.raises(co.PolicyRefused):
            given_to(sandbox=co.Sandbox(**wider))
    assert co.Policy.from_env({"CLAUDE_MCP_LOCAL_SANDBOX": "1"}).sandbox_for(None) == co.Sandbox()
