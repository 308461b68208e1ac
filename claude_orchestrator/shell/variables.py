"""Which variables a line may set, and what is then known of their values."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from claude_orchestrator.shell.words import NAME, Assignment, Shape, Word, refusal

# Bash acts on these, evaluates what they are given, or fills them with text by itself.
_BASH = (
    r"BASH\w*|COMP(_\w+|REPLY)|COPROC\w*|ENV|IFS|PS[0-9]|PROMPT_\w+|READLINE_\w+|HIST[A-Z]+"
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
    r"\w*(PATH|PAGER|EDIT(OR)?|VISUAL|BROWSER|SHELL|ASKPASS|PRELOAD|CONFIG|COMMAND|CMD|PROGRAM|EXEC"
    r"|PLUGIN|HOOK|WRAPPER|LAUNCHER|RUNNER|HELPER|COMPILER|LINKER|INTERPRETER|STARTUP|FLAGS)\w*"
    r"|\w*(OPTS?|OPTIONS|ARGS|HOME|(?<!S)RC|RCFILE|CONF|BIN|BINARY|EXE|PROG|LIBS?|RSH|_SSH|DIFF"
    r"|(?i:_PROXY)|GOPROXY)"
)
_CHOOSES_CODE = re.compile("|".join((_BASH, _FAMILIES, _TOOLS, _HABITS)))
_HARMLESS = re.compile(
    r"PYTHON(DONTWRITEBYTECODE|UNBUFFERED|HASHSEED|UTF8|IOENCODING|FAULTHANDLER|DEVMODE|OPTIMIZE"
    r"|VERBOSE|NOUSERSITE|SAFEPATH|ASYNCIODEBUG|TRACEMALLOC|PROFILEIMPORTTIME|_COLORS)"
    r"|GIT_((AUTHOR|COMMITTER)_(NAME|EMAIL|DATE)|TERMINAL_PROMPT|OPTIONAL_LOCKS|LFS_SKIP_SMUDGE)"
    r"|NODE_(ENV|DEBUG|NO_WARNINGS|DISABLE_COLORS)|CARGO_(TERM_COLOR|INCREMENTAL)|CGO_ENABLED"
    r"|PIP_(NO_INPUT|NO_CACHE_DIR|DISABLE_PIP_VERSION_CHECK)|UV_(OFFLINE|NO_CACHE|FROZEN)"
    r"|DOCKER_BUILDKIT|PYTEST_DISABLE_PLUGIN_AUTOLOAD"
)
_LEADING_VARIABLE = re.compile(rf'"?\$(\{{)?(?P<name>{NAME})(?(1)\}})("?\Z|(?P<rest>"?[/.]))')


def check_settable(assignment: Assignment) -> None:
    is_approved = assignment.listed or _HARMLESS.fullmatch(assignment.name)
    if not is_approved and _CHOOSES_CODE.fullmatch(assignment.name):
        raise refusal(
            assignment.source,
            f"{assignment.name[:80]} can choose what bash or a program runs. Pass `env=` instead, "
            "or give a variable of your own a lower-case name.",
        )


def check_locales(assignments: Iterable[Assignment], line: str) -> None:
    """In GBK, Big5 and Shift JIS, a byte above ASCII can swallow the backslash after it."""
    for source, name, value, _ in () if line.isascii() else assignments:
        is_unclear = value.value is None or re.match(r"(?i)(zh|ja|ko)(?!.*utf)|/", value.start)
        if name in ("LANG", "LC_ALL", "LC_CTYPE") and is_unclear:
            raise refusal(source, "bash could then read this line differently. Use C.UTF-8.")


def shapes_of(assignments: Iterable[Assignment], inherited: Collection[str]) -> dict[str, Shape]:
    """Return what holds for all the values that a line gives each variable, in whatever order."""
    ranks: tuple[Shape, ...] = ("number", "relative", "path", "unknown")
    # An assignment may be skipped, which leaves the inherited value, or the one that bash gives.
    shapes: dict[str, Shape] = dict.fromkeys((*inherited, "TERM", "_"), "unknown")
    for _, name, value, _ in assignments:
        shapes[name] = max(shapes.get(name, "number"), _shape_of(value), key=ranks.index)
    return shapes


def _shape_of(value: Word) -> Shape:
    if value.shape != "unknown":
        return "relative" if value.shape == "glob" else value.shape
    if value.may_hide_option or value.start.startswith("-"):
        return "unknown"
    return "relative" if value.is_relative else "path"


def leading_variable(word: Word) -> str | None:
    found = _LEADING_VARIABLE.match(word.source)
    return found["name"] if found else None


def with_shape(word: Word, shapes: dict[str, Shape]) -> Word:
    """Return the word as it is if its variable has that shape and no glob matches an option."""
    if word.shape == "glob":
        return replace(word, shape="relative")
    found = _LEADING_VARIABLE.match(word.source)
    if not found or (shape := shapes.get(found["name"], "unknown")) == "unknown":
        return word
    # The variable may be unset, so that the word begins with what follows it.
    shape = "path" if found["rest"] else shape
    stays_whole = not word.splits or re.fullmatch(r'"[^"@]*"[\w./*?-]*', word.source)
    return replace(word, shape=shape) if stays_whole or shape == "number" else word
