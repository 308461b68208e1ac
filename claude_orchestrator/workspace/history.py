"""The commits that work in a checkout made, and those that it took off a branch or the stash."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from claude_orchestrator.workspace.git import Git, as_lines

# The id and the subject of each commit, oldest first.
Log = list[tuple[str, str]]
STASHES = "refs/stashes/"


def refs_of(git: Git) -> dict[str, str]:
    """What HEAD and each ref point at. Each entry of the stash counts as a ref below `STASHES`."""
    listed = git.text("show-ref", "--head", ok=(0, 1, 128))
    refs = {name: target for target, _, name in (x.partition(" ") for x in listed.split("\n") if x)}
    if newest := refs.pop("refs/stash", None):
        entries = git.text("rev-list", "--walk-reflogs", "refs/stash", ok=(0, 128)).split()
        refs |= {f"{STASHES}{number}": entry for number, entry in enumerate(entries or [newest])}
    return refs


def log(git: Git, tips: Iterable[str], known: Iterable[str], *options: str) -> Log:
    """The commits that `tips` reach and `known` do not. One that is gone is passed over."""
    names = as_lines([*tips, *(f"^{commit}" for commit in set(known))])
    listing = ("rev-list", "--reverse", "--format=%s", "--ignore-missing", *options, "--stdin")
    lines = git.attempt(*listing, stdin=names).stdout.decode(errors="replace").split("\n")
    return [(a.removeprefix("commit "), b) for a, b in zip(lines[::2], lines[1::2], strict=False)]


def made_and_dropped(
    git: Git, before: Mapping[str, str], now: dict[str, str], until: float | None
) -> tuple[Log, Log]:
    """Since the refs were as in `before`. What happened after the time `until` does not count."""
    moved = [name for name in before if now.get(name) != before[name]]
    if until is not None:
        for name in (name for name in moved if name == "HEAD" or name.startswith("refs/heads/")):
            if then := git.commit_of(f"{name}@{{{int(until)}}}"):
                now[name] = then
    made = []
    if "HEAD" in now and now["HEAD"] != before.get("HEAD"):
        late = [] if until is None else [f"--min-age={int(until)}"]
        made = log(git, [now["HEAD"]], before.values(), *late)
    dropped: Log = []
    for name in moved:
        if name.startswith(STASHES) and before[name] not in now.values():
            dropped += log(git, [before[name]], [], "--max-count=1")
        elif name.startswith("refs/heads/") and name in now:
            dropped += log(git, [before[name]], [now[name]])
        elif name == "HEAD" or name.startswith(("refs/heads/", "refs/tags/")):
            dropped += log(git, [before[name]], now.values())
    return made, list(dict.fromkeys(dropped))
