"""Which variables a line may set."""

from __future__ import annotations

import re
from collections.abc import Iterable

from claude_orchestrator.shell.globs import OUR_NAME
from claude_orchestrator.shell.words import Assignment, refusal

# Bash acts on these, evaluates what they are given, or fills them with text by itself.
_BASH = (
    r"BASH\w*|COMP(_\w+|REPLY)|COPROC\w*|ENV|IFS|PS[0-9]|PROMPT_\w+|READLINE_\w+"
    r"|HIST(CMD|CONTROL|FILE|FILESIZE|SIZE|TIMEFORMAT)"
    r"|(OLD)?PWD|DIRSTACK|OPT(IND|ARG|ERR)|REPLY|MAPFILE|PIPESTATUS|FUNC(NAME|NEST)|GLOBSORT"
    r"|S?RANDOM|SECONDS|EPOCH(SECONDS|REALTIME)|LINENO|E?UID|PPID|GROUPS|SHLVL|MAIL(CHECK)?|TMOUT"
    r"|HOST(NAME|TYPE|FILE)|MACHTYPE|OSTYPE|\w*IGNORE|POSIX\w*|TEXTDOMAIN\w*|histchars|auto_resume"
)
# The families of programs that take code, a helper or options from their variables.
_FAMILIES = (
    r"(LD|DYLD|GLIBC|GIT|GH|SSH|SUDO|XDG|NODE|BUN|DENO|COREPACK|PIP|UV|POETRY|CONDA|PYENV|VIRTUAL"
    r"|CARGO|CGO|GEM|BUNDLE|LUA|PHP|R|TAR|RSYNC|XZ|CMAKE|GCC|CCACHE|DOCKER|COMPOSE|OPENSSL|CURL"
    r"|DOTNET|CORECLR|(?i:NPM|PNPM|YARN))_\w*"
    r"|(_?JAVA|JDK|PYTHON|PERL|RUBY|RUSTC|RUSTDOC|RUSTUP|LESS|MAKE|GROFF|VIM|TERMINFO|ZSH)\w*"
    r"|GO(ROOT|ENV|BIN|TOOLCHAIN|CACHE|MODCACHE|WORK|AUTH|VCS)|MAN(LESS|SECT)|MORE|TAPE|ZDOTDIR"
    r"|EXINIT|(UN|G)?ZIP|BZIP2?"
)
# Programs that make and others look up by name.
_TOOLS = (
    r"CC|CXX|CPP|OBJC|FC|F77|PC|LD|AR|AS|NM|RM|CO|GET|LEX|YACC|LINT|TEX|RANLIB|STRIP|INSTALL|GCCGO"
    r"|DIFF|MERGE|E?GREP|SED|AWK|TAR|GIT|SSH|NODE|PIP|CARGO|GO"
)
# What such names are usually made of, whichever program reads them.
_HABITS = (
    r"\w*(PATH|PAGER|EDITOR|VISUAL|BROWSER|SHELL|ASKPASS|PRELOAD|CONFIG|COMMAND|CMD|PROGRAM|EXEC"
    r"|PLUGIN|HOOK|WRAPPER|LAUNCHER|RUNNER|HELPER|COMPILER|LINKER|INTERPRETER|STARTUP|FLAGS)\w*"
    r"|\w*(OPTS?|OPTIONS|ARGS|HOME|(?<=[^S])RC|RCFILE|CONF|BINARY|EXE|PROG|LIBS?|RSH|_SSH|DIFF"
    r"|(?i:_PROXY)|GOPROXY)"
    # These also end everyday words, such as CREDIT and CABIN.
    r"|(\w*_)?((FC|TEX|MF|MP)?EDIT(_\w*)?|(S|PG|PY)?BIN)"
)
_CHOOSES_CODE = re.compile("|".join((_BASH, _FAMILIES, _TOOLS, _HABITS, rf"{OUR_NAME}\w*")))
_HARMLESS = re.compile(
    r"PYTHON(DONTWRITEBYTECODE|UNBUFFERED|HASHSEED|UTF8|IOENCODING|FAULTHANDLER|DEVMODE|OPTIMIZE"
    r"|VERBOSE|NOUSERSITE|SAFEPATH|ASYNCIODEBUG|TRACEMALLOC|PROFILEIMPORTTIME|_COLORS)"
    r"|GIT_((AUTHOR|COMMITTER)_(NAME|EMAIL|DATE)|TERMINAL_PROMPT|OPTIONAL_LOCKS|LFS_SKIP_SMUDGE)"
    r"|NODE_(ENV|DEBUG|NO_WARNINGS|DISABLE_COLORS)|CARGO_(TERM_COLOR|INCREMENTAL)|CGO_ENABLED"
    r"|PIP_(NO_INPUT|NO_CACHE_DIR|DISABLE_PIP_VERSION_CHECK)|UV_(OFFLINE|NO_CACHE|FROZEN)"
    r"|DOCKER_BUILDKIT|PYTEST_DISABLE_PLUGIN_AUTOLOAD"
    r"|GIT_(SHA|HASH|REV|COMMIT|BRANCH|TAG|ROOT|STATUS)"
    r"|(FILE|DIR|SRC|DEST|INPUT|OUTPUT|OUT|LOG|REPO|REL|FULL)_?PATH"
)


def check_settable(assignment: Assignment) -> None:
    is_approved = assignment.listed or _HARMLESS.fullmatch(assignment.name)
    if not is_approved and _CHOOSES_CODE.fullmatch(assignment.name):
        raise refusal(
            assignment.source,
            f"{assignment.name[:80]} can choose what bash or a program runs. Pass `env=` instead, "
            "or give a variable of your own another name, such as `my_value`.",
        )


def check_locales(assignments: Iterable[Assignment], line: str) -> None:
    """In GBK, Big5 and Shift JIS, a byte above ASCII can swallow the backslash after it."""
    for source, name, value, _ in () if line.isascii() else assignments:
        is_unclear = value.value is None or re.match(r"(?i)(zh|ja|ko)(?!.*utf)|/", value.start)
        if name in ("LANG", "LC_ALL", "LC_CTYPE") and is_unclear:
            raise refusal(source, "bash could then read this line differently. Use C.UTF-8.")
