"""One session for each chore. `nox -l` lists them; `nox --no-venv` uses the active environment."""

import re
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"
nox.options.error_on_missing_interpreters = True

# The wheel that holds the oldest CLI which the library accepts.
OLDEST_CLI = "claude-agent-sdk==0.2.173"
USING_DEPENDENCIES = (
    *("tests/batch/test_cluster.py", "tests/display", "tests/guards/test_protect.py"),
    *("tests/headless/test_python_in_the_loop.py", "tests/interactive/test_contract.py"),
    *("tests/shell", "tests/workspace/test_worktrees.py"),
)


def install(session: nox.Session) -> None:
    if session.venv_backend != "none":
        session.install("-e", ".[dev]")


def pytest(session: nox.Session, *arguments: str, **env: str) -> None:
    install(session)
    session.run("python", "-m", "pytest", *arguments, *session.posargs, env=env)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, strict mypy on the source, and the import rules."""
    install(session)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual and the API reference into site/. A warning or a broken link fails it."""
    install(session)
    session.run("mkdocs", "build", "--strict", *session.posargs, env={"NO_MKDOCS_2_WARNING": "1"})


@nox.session(venv_backend="none")
def workflow(session: nox.Session) -> None:
    """Check the example of a GitHub Actions workflow. It needs actionlint."""
    session.run("actionlint", "examples/github-actions/batch.yml", external=True)


@nox.session
def tests(session: nox.Session) -> None:
    """Both tiers of the tests that need only Python, git and tmux."""
    pytest(session, "-n", "4", "--wiring")


@nox.session
def slow(session: nox.Session) -> None:
    """The examples, the code in the docs, pull requests and other long tests. It needs gh too."""
    pytest(session, "-n", "3", "-m", "slow and not system")


@nox.session
def release(session: nox.Session) -> None:
    """Take over jobs and batches that the last release started. It needs the git history."""
    pytest(session, "-m", "release")


@nox.session
def system(session: nox.Session) -> None:
    """The tests that need bubblewrap, Chromium, git's filters or user namespaces."""
    pytest(session, "-m", "system")


@nox.session
def node(session: nox.Session) -> None:
    """The tests that need Node: the MCP inspector and the desktop bundle."""
    pytest(session, "-m", "node")


@nox.session
def tooling(session: nox.Session) -> None:
    """Install from a wheel and from git, check usage with type checkers, merge a real package."""
    pytest(session, "-m", "tooling")


@nox.session
def stress(session: nox.Session) -> None:
    """Many jobs with random faults. STRESS_JOBS sets how many; the default is 500."""
    pytest(session, "-m", "stress")


@nox.session
def fuzz(session: nox.Session) -> None:
    """Fuzz each parser for ten minutes. After `--`, name targets, or the seconds for each."""
    install(session)
    if session.venv_backend != "none":
        session.install("atheris>=2.3")
    seconds = next((word for word in session.posargs if word.isdigit()), "600")
    named = [word for word in session.posargs if not word.isdigit()]
    for name in named or sorted(path.stem for path in Path("tests/fuzz/targets").glob("*.py")):
        session.run("python", "-m", "tests.fuzz", name, f"-max_total_time={seconds}")


@nox.session
def live(session: nox.Session) -> None:
    """The cloud tests on your own account. They start a real session."""
    pytest(session, "-m", "live")


@nox.session(reuse_venv=False)
def latest_cli(session: nox.Session) -> None:
    """The contract tests against the newest CLI, in place of the pinned one."""
    session.install("-e", ".[test]")
    session.install("--upgrade", "claude-agent-sdk")
    session.run("python", "-m", "pytest", "-n", "3", "-m", "contract", *session.posargs)


@nox.session(reuse_venv=False)
def oldest(session: nox.Session) -> None:
    """The contract tests on the oldest CLI, and others on each dependency's lower bound."""
    project = nox.project.load_toml("pyproject.toml")["project"]
    extras = project["optional-dependencies"]

    def lowest(requirements: list[str]) -> list[str]:
        return [re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in requirements]

    # Beside these bounds, the service example would bring an anyio whose pytest plugin is broken.
    tools = [name for name in extras["test"][1:] if not name.startswith(("fastapi", "httpx"))]
    session.install(*lowest(project["dependencies"] + extras["dask"] + extras["otel"]), *tools)
    session.install("--no-deps", OLDEST_CLI, "-e", ".")
    run = ("python", "-m", "pytest", "-n", "4")
    with_mcp = ("tests/mcp_adapter", "tests/stress", "tests/test_advice.py")
    session.run(*run, *(f"--ignore={path}" for path in with_mcp))
    session.run(*run, *USING_DEPENDENCIES, "-k", "not mcp")
    session.run(*run, "tests/tracing", "-m", "slow", "-k", "not mcp and not pull_request")
    # The MCP library needs later versions of some of those.
    session.install(*lowest(extras["mcp"]))
    session.run(*run, "-m", "contract and not node")


@nox.session
def bench(session: nox.Session) -> None:
    """Side-by-side figures. Name some after `--` to run only those."""
    install(session)
    if session.venv_backend != "none":
        session.install("tokenizers>=1,<2")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def bundle(session: nox.Session) -> None:
    """Build the .mcpb desktop bundle into dist/."""
    install(session)
    session.run("python", "bundle/build.py", "dist")
