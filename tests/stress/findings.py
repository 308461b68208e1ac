"""The size of a stress test, what it counts, and the tally that it prints."""

import os
import threading
from collections import Counter

DEFAULT_SIZE = 500
SIZE = int(os.environ.get("STRESS_JOBS", DEFAULT_SIZE))
SEED = int(os.environ.get("STRESS_SEED", 1))

ORPHANS = "orphans"
LOST = "lost work"
STUCK = "stuck jobs"
FALSE_SUCCESS = "false successes"
DOUBLED_PULL = "doubled pull requests"
OVERSPENT = "money past the budget"
DOUBLED_WORK = "work done twice"
LEFT_BEHIND = "worktrees, refs and locks left"
LEAKS = "leaked threads and descriptors"
NEEDLESS_FAILURE = "failures with no fault"
INTERNAL = "internal errors"
COUNTERS = (
    *(ORPHANS, LOST, STUCK, FALSE_SUCCESS, DOUBLED_PULL, OVERSPENT),
    *(DOUBLED_WORK, LEFT_BEHIND, LEAKS, NEEDLESS_FAILURE, INTERNAL),
)


class Tally:
    def __init__(self):
        self.counts = Counter(dict.fromkeys(COUNTERS, 0))
        self._lock = threading.Lock()

    def add(self, findings, replay):
        """Each is printed at once, since a long run may never reach its end."""
        with self._lock:
            for counter, detail in findings:
                self.counts[counter] += 1
                print(f"\nFOUND {counter}: {detail}\n  Replay: python -m {replay}", flush=True)

    def print(self):
        print_table(("Counted", "Found"), self.counts.items())


def print_table(heads, rows):
    print()
    for name, *numbers in (heads, *rows):
        print(f"{name:<32}" + "".join(f"{number:>10}" for number in numbers))
