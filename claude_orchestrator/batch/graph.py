"""Which tasks come after which, and which may start next. Nothing here reads or runs anything."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from claude_orchestrator.checking import suggest
from claude_orchestrator.errors import InvalidInput, name_some

_MOST_SUGGESTED_FROM = 2000


class Graph:
    """The tasks by name, each with those that it comes after. Making one refuses a cycle.

    Attributes:
        order: The order given, with each task's dependencies moved before it.
        ancestors: For each task, a bit for the place of each that it builds on, directly or not.
    """

    def __init__(self, after: Mapping[str, Sequence[str]]) -> None:
        for name, others in after.items():
            check_names(f"`after` of the task {name!r:.80}", others, after)
        given = {name: number for number, name in enumerate(after)}
        self.after = {n: sorted(set(others), key=given.__getitem__) for n, others in after.items()}
        self.order = _dependencies_first(self.after)
        self.place = {name: number for number, name in enumerate(self.order)}
        self.ancestors = dict.fromkeys(self.order, 0)
        for name in self.order:
            for other in self.after[name]:
                self.ancestors[name] |= self.ancestors[other] | 1 << self.place[other]

    def nearest(self, name: str) -> list[str]:
        """Its dependencies, less those that another of them builds on."""
        implied = 0
        for other in self.after[name]:
            implied |= self.ancestors[other]
        return [other for other in self.after[name] if not implied >> self.place[other] & 1]

    def names_in(self, bits: int) -> list[str]:
        names = []
        while bits:
            names.append(self.order[place := bits.bit_length() - 1])
            bits ^= 1 << place
        return names[::-1]

    def with_ancestors(self, names: Iterable[str]) -> list[str]:
        bits = 0
        for name in names:
            bits |= self.ancestors[name] | 1 << self.place[name]
        return self.names_in(bits)


class Schedule:
    """The tasks of one call, each given out once those that it comes after have ended.

    Args:
        passed: Among the tasks that are not to run, those whose dependants may go ahead.

    Attributes:
        blocker: For a task that cannot run, the task before it that is the cause.
        left: How many have not been given out.
        failures_in_a_row: Counted in the order of ending. A skip does not break the row.
    """

    def __init__(self, graph: Graph, to_run: Collection[str], passed: Container[str]) -> None:
        self.blocker: dict[str, str] = {}
        self.left = len(to_run)
        self.failures_in_a_row = 0
        self._graph = graph
        self._to_run = set(to_run)
        self._passed = passed
        self._ready: list[int] = []
        self._waits_for = {name: len(others) for name, others in graph.after.items()}
        self._dependants: dict[str, list[str]] = {name: [] for name in graph.order}
        for name in graph.order:
            for other in graph.after[name]:
                self._dependants[other].append(name)
        self._free([name for name in graph.order if not graph.after[name]])

    def take(self) -> str | None:
        """The first task that waits for no other, if there is one now."""
        if not self._ready:
            return None
        self.left -= 1
        return self._graph.order[heapq.heappop(self._ready)]

    def end(self, name: str, status: str, *, has_passed: bool) -> None:
        if status in ("done", "failed"):
            self.failures_in_a_row = self.failures_in_a_row + 1 if status == "failed" else 0
        self._free(self._freed_by(name, has_passed))

    def _free(self, names: list[str]) -> None:
        while names:
            if (name := names.pop()) in self._to_run:
                heapq.heappush(self._ready, self._graph.place[name])
            else:
                names += self._freed_by(name, name in self._passed)

    def _freed_by(self, name: str, has_passed: bool) -> list[str]:
        cause = self.blocker.get(name, None if has_passed else name)
        for dependant in self._dependants[name]:
            self._waits_for[dependant] -= 1
            if cause is not None:
                self.blocker.setdefault(dependant, cause)
        return [other for other in self._dependants[name] if not self._waits_for[other]]


def as_names(names: str | Sequence[str]) -> list[str]:
    """One name stands for a list of it."""
    return [names] if isinstance(names, str) else list(names)


def check_names(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in (name for name in names if name not in known):
        hint = suggest(name[:200], known) if len(known) <= _MOST_SUGGESTED_FROM else ""
        hint = hint if 0 < len(hint) < 300 else f"The tasks are {name_some(known, 5):.300}."
        raise InvalidInput(f"{what} names {name!r:.80}, which is no task of the batch. {hint}")


def _dependencies_first(after: Mapping[str, Sequence[str]]) -> list[str]:
    placed: dict[str, None] = {}
    for first in after:
        # The tasks that wait for the next in this dict, each with its dependencies still to see.
        path = {first: iter(after[first])}
        while path:
            name = next(reversed(path))
            other = next((other for other in path[name] if other not in placed), None)
            if other is None:
                placed[path.popitem()[0]] = None
            elif other in path:
                cycle = list(path)[list(path).index(other) :]
                raise InvalidInput(
                    f"`after` has a cycle: {name_some([*cycle, other])} each come after the next. "
                    "Take one of these out of `after`."
                )
            else:
                path[other] = iter(after[other])
    return list(placed)
