"""The machine's waits, in seconds. Each stands in for a signal that the CLI does not give."""

# The status says "idle" for a moment between a turn and one that was queued behind it.
SETTLED = 0.3
# On a busy machine the status is up to 0.7 s late, and so is the return of an interrupted prompt.
SURELY_SETTLED = 2.0
# An interrupt fires no hook, so it shows only as idleness that lasts. Unless we pressed Escape,
# the hook that tells of a failure or of a compaction's end may still come.
IDLE_AFTER_ESCAPE, IDLE_UNASKED = 0.15, 1.0
# A status from before a prompt says nothing of its turn, unless no other follows for this long.
STATUS_UNCHANGED = 5.0
# For the screen to show a key's effect, and for the CLI to show something by itself.
REDRAW, APPEAR = 1.0, 3.0
# A person is left to type until their draft has stood still, but a request does not wait for ever.
DRAFT_STILL, MOST_TYPING = 1.0, 10.0
# Two presses of Ctrl-C within 0.6 s end the CLI.
BETWEEN_CLEARS = 1.2
# For the CLI to load a prompt, or to confirm one.
CONFIRM = 30.0
# Raw keys need not cause anything that can be waited for, so these waits may simply run out.
ECHO, AFTER_ENTER, AFTER_PROMPT = 0.3, 0.5, 5.0
# How long a dialog may stand with no person to see it, and no hook to announce it.
UNANNOUNCED_DIALOG = 5.0
