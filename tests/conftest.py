import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support import commit_all, git

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell's `pytest &` ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--wiring", action="store_true", help="also run the tests of the wiring")


def pytest_configure(config):
    """Plain `pytest` runs the quick tier. Naming a file, `-k` or `-m` chooses from both tiers."""
    option = config.option
    is_plain = config.args_source == config.ArgsSource.TESTPATHS and not option.keyword
    if is_plain and option.markexpr in config.getini("addopts") and not option.wiring:
        option.markexpr += " and not wiring"


@pytest.fixture(autouse=True)
def model(scripted_claude):
    """Every test gets the pinned CLI, a fresh HOME and store, and a bare environment."""
    # A commit or fetch would leave maintenance running, which writes in .git while a test reads it.
    (scripted_claude.home / ".gitconfig").write_text("[gc]\nautoDetach = false\n")
    return scripted_claude


@pytest.fixture
def repo(tmp_path, model):
    """A repository with one commit. HOME is fresh, so git knows of no identity."""
    root = tmp_path / "repo"
    root.mkdir()
    git(root, "init", "-q", "-b", "main")
    (root / "a.txt").write_text("one\n")
    (root / "b.txt").write_text("two\n")
    commit_all(root)
    return root
