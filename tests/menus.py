"""Start-up dialogs that the real CLI shows only in other versions, or when it is short of CPU."""

from tests.support import stand_in

DOWN, ENTER = b"\x1b[B", b"\r"
OLD_TRUST = ("Do you trust the files in this folder?", ["1. Yes, proceed", "2. No, exit"])
NEW_TRUST = ("Quick safety check: Is this a project?", ["No, exit", "Yes, I trust this folder"])
# The keys that a dialog undoes, and all the keys that it then takes to accept.
UNDONE_KEYS = [([DOWN], DOWN + DOWN + ENTER), ([ENTER], DOWN + ENTER + DOWN + ENTER)]

_PROGRAM = """
import termios, tty
cooked, undone = termios.tcgetattr(0), {undone!r}
tty.setraw(0)
for title, rows in {menus!r}:
    chosen = 0
    while True:
        lines = [title] + [(" \\u276f " if n == chosen else "   ") + r for n, r in enumerate(rows)]
        os.write(1, "\\r\\n".join(["\\x1b[2J\\x1b[H", *lines, "Enter to confirm"]).encode())
        key = os.read(0, 9999)
        with open({keys!r}, "ab") as file: file.write(key)
        if undone and key == undone[0]: chosen, undone = 0, undone[1:]
        elif key == b"\\r": break
        else: chosen += {{b"\\x1b[B": 1, b"\\x1b[A": -1}}[key]
    assert rows[chosen].count("Yes")
os.write(1, b"\\x1b[2J\\x1b[H")
termios.tcsetattr(0, termios.TCSANOW, cooked)
os.execv({real!r}, [{real!r}, *sys.argv[1:]])
"""


def behind_menus(folder, real, *menus, undone=()):
    """A program that shows each menu until Enter and then becomes `real`, and its file of keys.

    The keys in `undone`, one after another, only put the pointer back on the first row.
    """
    keys = folder / "keys"
    keys.write_bytes(b"")
    body = _PROGRAM.format(menus=menus, keys=str(keys), real=str(real), undone=undone)
    return stand_in(folder, body), keys
