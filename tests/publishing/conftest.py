import pytest

from tests.publishing.support import IDENTITY


@pytest.fixture
def github(model, scripted_github):
    with open(model.home / ".gitconfig", "a") as config:
        config.write(IDENTITY)
    return scripted_github


@pytest.fixture
def remote(github):
    return github.add_repository("acme/api", files={"a.txt": "one\n", "b.txt": "two\n"})


@pytest.fixture
def checkout(remote, tmp_path):
    return remote.clone(tmp_path / "checkout")
