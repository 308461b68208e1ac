"""The allow-list, against real bash."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claude_orchestrator import ShellRunner, list_jobs
from claude_orchestrator.errors import CommandNotAllowed, InvalidInput
from claude_orchestrator.shell.guard import AllowList
from claude_orchestrator.shell.runner import bash_argv
from claude_orchestrator.shell.syntax import commands_in
from tests.support import PROJECT

LISTED = ["echo", "env", "find", "git", "xargs", "sh", "bash", "timeout", "nice", "sed", "awk"]
LISTED += ["tar", "sort", "printf", "test", "[", "command", "eval", "time", "cat", "grep", "ls"]
LISTED += ["set"]

# Each of these makes the file m when bash runs it in a repository.
ESCAPES = [
    *(f"echo a{joint}touch m" for joint in ("\n", ";", " && ", " & ", " | ", " |& ", " # \\\n")),
    "echo $(touch m)",
    "echo `touch m`",
    'echo "`touch m`"',
    'echo "$\\\n(touch m)"',
    "echo ${x:-`touch m`}",
    "cat <(touch m)",
    "cat <<E\n`touch m`\nE",
    "echo a > m",
    "echo a >> m",
    "echo a >&m",
    "echo a &>m",
    "echo a 2>/dev/null >m",
    "git 1000>/dev/null -c alias.x='!touch m' x",
    "echo a\n\\touch m",
    "echo a#b;touch m",
    "(touch m)",
    "! touch m",
    "echo 'a[$(touch m)]'; echo $[_]",
    "echo '$(touch m)'; echo {$,}{_@P}",
    "echo touch; $_ m",
    "env touch m",
    "env -i -- touch m",
    "env -S 'touch m'",
    "env LANG=C nice -n 1 timeout 5 touch m",
    "time touch m",
    "command touch m",
    "eval touch m",
    "echo m | xargs touch",
    "echo touch m | xargs env",
    "echo touch | xargs -I echo env echo m",
    "echo touch m | sh",
    "sh -c 'echo a; touch m'",
    "sh -c 'echo a &>/dev/null touch m'",
    "find . -exec touch m {} +",
    r"find . -maxdepth 0 -exec echo {} \; -execdir touch m \;",
    r"find . -maxdepth 0 -ex''ec touch m \;",
    r"find . -maxdepth 0 {-exec,touch} m \;",
    r"echo -exec; find . -maxdepth 0 $_ touch m \;",
    r"find . -maxdepth 0 -fprintf -exec echo -exec touch m \;",
    r"find /usr/bin/touch -exec {} m \;",
    "git -c alias.x='!touch m' x",
    "git -C . -c alias.x='!touch m' x",
    "git config alias.x '!touch m'; git x",
    "git grep -O'touch m' one",
    "git grep --open='touch m' one",
    "git ls-remote --upload-pack='touch m' .",
    "GIT_EXTERNAL_DIFF='touch m;:' git diff --no-index a.txt b.txt",
    "sed '1e touch m' a.txt",
    "sed -n -e p -e 's/.*/touch m/e' a.txt",
    "sed 's|.*|touch m|;e' a.txt",
    "sed 's/.*/touch m/ ie' a.txt",
    "sed 's/x/y/ i;e touch m' a.txt",
    "sed 'y/[/]/;e touch m;#/a/' a.txt",
    'awk \'/"/ { } { system("touch m") } /"/\' a.txt',
    "awk '{ x = 4 / 2; print 1 | \"touch m\"; x = 4 / 2 }' a.txt",
    "bash -e -o pipefail -c 'touch m'",
    "set -k; git diff --no-index a.txt b.txt GIT_EXTERNAL_DIFF='touch m;:'",
    "awk 'BEGIN { system(\"touch m\") }'",
    "awk 'BEGIN { print 1 | \"touch m\" }'",
    "awk 'BEGIN { \"touch m\" | getline }'",
    "tar cf /dev/null a.txt --checkpoint=1 --checkpoint-action=exec='touch m'",
    "tar cIf 'touch m' out.tar a.txt",
    "printf -v 'a[$(touch m)]' x",
    "test -v 'a[$(touch m)]'",
    "echo -v; [ \"$_\" 'a[$(touch m)]' ]",
]

EVERYDAY = {
    "echo 'a;b'": "a;b\n",
    'echo "a && b" \\; c\\ d': "a && b ; c d\n",
    "echo '$(touch m)' \"\\$x\" 'a\nb'": "$(touch m) $x a\nb\n",
    "cat a.txt | grep one && echo yes || echo no; echo end": "one\nyes\nend\n",
    "ls *.txt [ab].tx? 2>&1 | sort -u": "a.txt\nb.txt\n",
    "ls missing 2>/dev/null || echo gone >&2": "",
    "echo a \\\n  b  # a comment; touch m\necho {c,d}.py": "a b\nc.py d.py\n",
    'grep -c "e$" < a.txt; grep -v ^$ b.txt': "1\ntwo\n",
    'test -d "$HOME" && [ -f a.txt ] && ! grep -q x a.txt && echo $?': "0\n",
    "LC_ALL=C timeout 5 env echo 漢 $'a\\tb'": "漢 a\tb\n",
    r"find . \( -name 'a.*' \) -exec grep -l one {} +": "./a.txt\n",
    "ls ./*.txt | xargs -n 1 cat": "one\ntwo\n",
    "git --no-pager -C . log -1 --format=%s HEAD@{0} -- *.txt; git config core.bare": (
        "Start\nfalse\n"
    ),
    "sed -n -e '/one/{s/[eo]/E/g;p}' a.txt; sed 's|e$|x|' a.txt": "EnE\nonx\n",
    "awk -F'|' '/one|two/ { print $1 }' a.txt": "one\n",
    "bash -c 'echo a | cat'": "a\n",
    "set -euo pipefail; bash -e -o pipefail -c 'echo a | cat'": "a\n",
    "echo a/b | sed 's/[^/]*$//'; sed --expression='1 { s/o/0/ ; q }' a.txt": "a/\n0ne\n",
    """awk '/filesystem|one/ { printf "%s | system\\n", $1 }' a.txt""": "one | system\n",
    "printf '100%%n %s\\n' a 0<a.txt >/dev/null; cat 0<a.txt": "one\n",
}


@pytest.mark.wiring
def test_each_known_escape_works_in_bash_and_is_refused_whole(repo):
    shell = ShellRunner(LISTED, cwd=repo)
    for line in ESCAPES:
        with pytest.raises(CommandNotAllowed):
            shell.run(line)
            pytest.fail(f"{line!r} was accepted")
        assert not (repo / "m").exists()
        subprocess.run(bash_argv("bash", line), cwd=repo, capture_output=True)
        assert (repo / "m").exists(), f"{line!r} is no escape"
        (repo / "m").unlink()
    assert list_jobs() == []


@pytest.mark.wiring
def test_everyday_lines_run(repo):
    shell = ShellRunner(LISTED, cwd=repo)
    assert {line: shell.run(line, check=True).stdout for line in EVERYDAY} == EVERYDAY


@pytest.mark.wiring
@pytest.mark.parametrize(
    "line",
    [
        "echo x 1<a.txt >/dev/stdout",
        "echo x <a.txt 2>&0 >/dev/stderr",
        "echo x 3<a.txt 1<&3 >/dev/stdout",
        "bash -c 'echo x >&00 >/dev/stdout' <a.txt",
        "{ { echo x >&11 >/dev/stdout; } </dev/null; } <a.txt",
    ],
)
def test_a_file_opened_for_reading_cannot_be_written_as_stdout(repo, line):
    with pytest.raises(CommandNotAllowed, match="could be written"):
        ShellRunner(LISTED, cwd=repo).run(line)
    if sys.platform == "linux":
        subprocess.run(bash_argv("bash", line), cwd=repo, check=True)
        assert (repo / "a.txt").read_text() == "x\n"


@pytest.mark.parametrize("line", ["printf %n PATH", "printf -- %5ln PATH", 'printf "a$_" PATH'])
def test_printf_cannot_set_a_variable(line):
    with pytest.raises(CommandNotAllowed, match="printf"):
        ShellRunner(LISTED).check(line)
    argv = bash_argv("bash", f": %n; {line} >/dev/null; echo $PATH")
    assert subprocess.run(argv, capture_output=True, text=True).stdout.strip().isdigit()


_SED_PIECES = ["s/.*/&/", "s/[^/]*/&/", "y/[/]/", "{p", "b", ":a", "a x", ""]
_SED_TAILS = ["", " ", "e", " ie", " i;e", ";e", ";e;#/a/", "\ne", "}", "\\"]
_SED_STEP = st.tuples(st.sampled_from(_SED_PIECES), st.sampled_from(_SED_TAILS)).map("".join)
_AWK_PIECES = ['system("touch m")', 'print 1 | "touch m"', '"touch m" | getline', "x = 4 / 2"]
_AWK_PIECES += ['x = "/"', 'x = /"/', '$0 ~ /"/', "$0 ~ /[/]/", 'x = "\\""', '# "\n', 'x = "#"']


@pytest.mark.wiring
@pytest.mark.parametrize(
    ("program", "scripts"),
    [
        ("sed", st.lists(_SED_STEP, min_size=1, max_size=2).map(";".join)),
        (
            "awk",
            st.lists(st.sampled_from(_AWK_PIECES), max_size=4).map(lambda s: f"{{{';'.join(s)}}}"),
        ),
    ],
    ids=["sed", "awk"],
)
def test_an_accepted_script_starts_nothing(tmp_path, program, scripts):
    allow_list, accepted = AllowList([program]), []

    @settings(max_examples=600)
    @given(scripts)
    def compare(script):
        with contextlib.suppress(CommandNotAllowed):
            allow_list.line_to_run(shlex.join([program, script]))
            accepted.append(script)
            subprocess.run([program, script], cwd=tmp_path, input=b"touch m\n", capture_output=True)
            assert os.listdir(tmp_path) == []

    compare()
    assert len(accepted) > 30


@pytest.mark.parametrize("entry", ["bash -e build.sh", "sh -eu -x ./b.sh", "zsh -c true"])
def test_an_entry_for_a_shell_allows_itself_and_no_more(entry):
    shell = ShellRunner([entry, entry.rpartition(" ")[0]])
    shell.check(entry)
    with pytest.raises(CommandNotAllowed):
        shell.check(entry.rpartition(" ")[0] + " other")


def test_entries_are_prefixes_of_whole_words():
    shell = ShellRunner(["git status", " ls "])
    for line in ("git status -s", "git  'status'", "git 2>&1 status", "git -C / status", "ls"):
        shell.check(line)
    for line in ("git", "git statusx", "git push", "git -C / push", "lsof", "./ls", "git $X"):
        with pytest.raises(CommandNotAllowed, match="not on the allow-list"):
            shell.check(line)


@pytest.mark.parametrize(
    ("line", "word", "reason"),
    [
        ("git status; git push -f", "git push", "holds 'git status', 'sort'"),
        ("git status > out", "> out", "writes a file"),
        ("git status $(id)", "id", "not on the allow-list"),
        ("git -C sub commit -m a", "git -C sub commit", "not on the allow-list"),
        ("sort -n$((x))", "$x", "calculate with `expr`"),
        ("git status ${!x}", "${!x}", "Name the variable"),
        ("f() { sort; }", "f() { sort; }", "Write the commands out"),
        ("PATH=. git status", "PATH=.", "env="),
        ("sort {PATH}>/dev/null", "{PATH}>", "sets a variable"),
        ("sort $X", "$X", r"begin it with \./"),
        ("sort --compress=sh", "--compress=sh", "can start a program"),
        ("sort </dev/tcp/127.0.0.1/9", "< /dev/tcp/127.0.0.1/9", "network"),
    ],
)
def test_a_refusal_names_the_word_and_the_reason(line, word, reason):
    with pytest.raises(CommandNotAllowed, match=reason) as raised:
        ShellRunner(["git status", "sort"]).check(line)
    assert (raised.value.code, raised.value.details["word"]) == ("COMMAND_NOT_ALLOWED", word)


def test_an_entry_vouches_for_the_words_that_it_spells_out():
    shell = ShellRunner(["bash build.sh", "uv run pytest", "timeout 5 git", "git rebase -x"])
    for line in ("bash build.sh -x", "uv run pytest -q", "timeout 5 git log", "git rebase -x make"):
        shell.check(line)
    for line in ("bash other.sh", "uv run touch m", "timeout 5 git -c a=b log"):
        with pytest.raises(CommandNotAllowed):
            shell.check(line)


@pytest.mark.parametrize("line", ["true", "[[ -f a ]]", "x=1", "((1))", "< a", "break", "# a"])
def test_an_empty_list_allows_nothing(line):
    with pytest.raises(CommandNotAllowed, match="holds nothing"):
        ShellRunner([]).run(line)


def test_the_simplest_builtins_need_no_entry():
    shell = ShellRunner(["echo", "test -f"])
    shell.check('while read -r f; do [ -f "$f" ] && echo "$f" || :; done < a; true; false')
    for line in ("read PATH", "[ -d a ]", ": $(touch m)"):
        with pytest.raises(CommandNotAllowed):
            shell.check(line)


@pytest.mark.parametrize("allowed", ["git", [""], ["git *"], ["ls,cat"], ["ls | wc"], ["'a"], [1]])
def test_a_wrong_allow_list_is_refused(allowed):
    with pytest.raises(InvalidInput, match="allowed"):
        ShellRunner(allowed)


@pytest.mark.wiring
def test_inherited_startup_code_cannot_redefine_a_listed_name(tmp_path, monkeypatch):
    (tmp_path / "startup").write_text("touch m")
    monkeypatch.setenv("BASH_ENV", str(tmp_path / "startup"))
    monkeypatch.setenv("BASH_FUNC_echo%%", "() { touch m; }")
    assert ShellRunner(["echo"], cwd=tmp_path).run("echo a").stdout == "a\n"
    assert not (tmp_path / "m").exists()


def test_the_longest_lines_get_an_answer():
    allow_list = AllowList(["ls", "env"])
    allow_list.line_to_run(" && ".join(["ls"] * 16_000))
    with pytest.raises(CommandNotAllowed, match="too many"):
        allow_list.line_to_run("env " * 24_000)
    allow_list = AllowList(["xargs", "echo", "cd", "sort"])
    allow_list.line_to_run("xargs" + " -Ia" * 12_000 + " echo" + " b" * 24_000)
    allow_list.line_to_run("cd .;" * 19_000 + "sort *.txt")
    for line, reason in (("xargs -Ia -Ib echo", "one -I"), ("sort" + " *" * 101, "many globs")):
        with pytest.raises(CommandNotAllowed, match=reason):
            allow_list.line_to_run(line)


def test_lines_that_trouble_the_parser_get_an_answer():
    allow_list = AllowList(["ls"])
    allow_list.line_to_run("ls {\U0010ffff} {1..\U000e0041 '<<'")
    with pytest.raises(CommandNotAllowed, match="here-document"):
        allow_list.line_to_run("ls" + f" <<{'E' * 500}" * 9)


_NOISE = st.sampled_from(
    [
        *" \t\n\r;&|'\"\\#`$(){}[]<>!*=,~-",
        *("\\\n", "$(", "${", "$'", "$_", "&&", "||", "2>&1", ">/dev/null", "<<", "é", "\xa0"),
        *("good", "bad", " bad ", "\nbad", ";bad", "env ", "a"),
    ]
)
_TEXT = st.lists(_NOISE, max_size=4).map("".join)
_ARGUMENT = st.sampled_from(["'%s'", '"%s"', "$'%s'", "\\%s", "a%s", "#%s", "%s"]).flatmap(
    lambda form: _TEXT.map(form.__mod__)
)
_COMMAND = st.tuples(
    st.sampled_from(["good", "env good", "'good'", "! good", "env"]), _ARGUMENT, _ARGUMENT
).map(" ".join)
_LINE = st.tuples(_COMMAND, st.sampled_from(["\n", ";", "|", " && ", " & ", " "]), _COMMAND).map(
    "".join
)


# In these forms, C stands for commands, W for a word and T for loose text.
_COMMAND_FORMS = [
    *("good W", "good W W", "v=W", "v=W good", "env v=W good", "C; C", "C\nC", "C | C", "C && C"),
    *("(C)", "{ C; }", "! C", "good #T\n", "if C; then C; else C; fi", "for v in W; do C; done"),
    *("while read -r v; do C; done <<<W", "until ! read v; do C; done < <(C)", "good <W"),
    *("case W in W) C;; (*) C;; esac", "[[ W == W ]]", "[[ W -eq 1 ]]", "[[ -v W ]]", "((T))"),
    *("[[ ! W || ( -n W ) ]]", "[[ W =~ (T)W ]]", "good <<E\nT\nE\n", "good <<'E'\nT\nE\n"),
    *("good <<-E | C\n\tT\n\tE\n", "good <<E; C\nT\nE\n", "n=1; good $((n T))"),
    *("export n=W; good $((n))", "declare n=W", "unset W", "mapfile W <<<W"),
    *("C &&\\\nC", "C |\\\nC"),
]
_WORD_FORMS = [
    *("a", "$v", '"$v"', "WW", "'T'", '"T"', "$'T'", "$(C)", '"$(C)"', "`C`", '"`C`"', "<(C)"),
    *("${u:-W}", '"${u:-W}"', '"${v#W}"', "${v/W/W}", "${v:=W}", '"${u:?W}"', "${v:T}", "${v[T]}"),
    *("$((T))", "{W,W}", "'$(bad)'", "'a[$(bad)]'", "';bad;'", "\"$(good <<'E'\nT\nE\n)\""),
]
_TEXT_FORMS = ["W", "TT", "T T", "1", "+1", "v", "bad", "(bad)", "\nbad\n", "\nE\n", "\nE)"]
_FORMS = {"C": _COMMAND_FORMS, "W": _WORD_FORMS, "T": _TEXT_FORMS}
_SMALLEST = {"C": ["good", "good bad"], "W": ["a", "bad", "1"], "T": ["bad", "1", ""]}
_SLIPS = [*" \n;&|'\"\\#`$(){}<>!", "\\\n", "$(bad)", "`bad`", ";bad", "\nbad", "@P", "PATH=."]


def _nested_line(random):
    """Return nested forms, often with a slip or two, where two readers are likeliest to differ."""

    def fill(kind, depth):
        form = random.choice(_FORMS[kind] if random.random() < depth / 2 else _SMALLEST[kind])
        return re.sub("[CWT]", lambda hole: fill(hole[0], depth - 0.6), form)

    line = fill("C", 2.4)
    for _ in range(random.choice([0, 1, 1, 2])):
        place = random.randrange(len(line) + 1)
        line = line[:place] + random.choice(_SLIPS) + line[place + random.randrange(2) :]
    return line


@pytest.fixture
def bash_agrees(tmp_path):
    """A function that runs a line if it is accepted, and fails if bash does anything unlisted."""
    programs, work, log = tmp_path / "bin", tmp_path / "work", tmp_path / "log"
    programs.mkdir()
    work.mkdir()
    (programs / "env").symlink_to(shutil.which("env"))
    for name in ("good", "bad"):
        (programs / name).write_text(f"#!/bin/sh\necho {name} >>{log}\n")
        (programs / name).chmod(0o755)
    prelude = f"command_not_found_handle() {{ echo unknown >>{log}; }}; trap wait EXIT\n"
    # Evaluating the inherited `v` in any way runs `bad`.
    env = {"PATH": str(programs), "v": "a[$(bad)]"}
    allow_list, bash = (
        AllowList(["good", "env", "export", "declare", "unset", "mapfile"]),
        shutil.which("bash"),
    )

    def compare(line):
        try:
            to_run = allow_list.line_to_run(line, str(work), env)
        except CommandNotAllowed:
            return False
        log.write_text("")
        argv = [bash, "--norc", "-c", prelude + to_run]
        subprocess.run(argv, cwd=work, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        assert set(log.read_text().split()) <= {"good"}, line
        assert os.listdir(work) == [], line
        return True

    return compare


@pytest.mark.wiring
def test_bash_runs_only_listed_commands_for_any_accepted_line(bash_agrees):
    accepted = []

    @settings(max_examples=1000)
    @given(_LINE | _COMMAND)
    def compare(line):
        if bash_agrees(line):
            accepted.append(line)

    compare()
    assert sum("bad" in line for line in accepted) > 30


@pytest.mark.wiring
def test_bash_runs_only_listed_commands_in_nested_forms(bash_agrees):
    random = Random(0)
    accepted = list(filter(bash_agrees, (_nested_line(random) for _ in range(2000))))
    for form in ("$(", "`", "<(", "${", "$((", "<<E", "<<<", "[[", "for", "while", "case", "if"):
        assert sum(form in line and "bad" in line for line in accepted) >= 5, form


@pytest.mark.wiring
def test_the_check_of_a_glob_leaves_the_output_as_it_is(tmp_path):
    (tmp_path / "a b.txt").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sort").write_text('#!/bin/sh\nprintf "[%s]" "$@"\n')
    (tmp_path / "bin/sort").chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    allow_list, random, compared = AllowList(["sort", "env"]), Random(0), 0

    def outcome(line):
        argv = bash_argv("bash", line)
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True)
        return done.returncode, done.stdout

    for _ in range(500):
        line = _nested_line(random).replace("good", "sort *.txt -u --")
        # Jobs in the background, and process ids, differ from run to run.
        if re.search(r"(?<!&)&(?!&)|\$\$|\$!|>\(", line):
            continue
        with contextlib.suppress(CommandNotAllowed):
            if (checked := allow_list.line_to_run(line, str(tmp_path))) != line:
                assert outcome(checked) == outcome(line), line
                compared += 1
    assert compared > 50


@pytest.mark.wiring
def test_a_literal_word_has_the_value_that_bash_gives_it(tmp_path):
    compared = []

    @settings(max_examples=400)
    @given(st.lists(_ARGUMENT, min_size=1, max_size=2).map("".join))
    def compare(text):
        line = f"printf '%s\\0' start {text}"
        with contextlib.suppress(CommandNotAllowed):
            words, *others = commands_in(line)
            if not others and all(word.literal for word in words) and not set(text) & set("<>;&|"):
                done = subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True)
                assert done.stdout.decode().split("\0")[:-1] == [w.value for w in words[2:]]
                compared.append(text)

    compare()
    assert len(compared) > 50


@given(st.sampled_from([*LISTED, ""]), st.text() | st.lists(_NOISE).map("".join))
def test_any_text_is_accepted_or_refused(program, text):
    try:
        AllowList(LISTED).line_to_run(f"{program} {text}")
    except CommandNotAllowed as error:
        assert error.details["word"] in str(error) or repr(error.details["word"]) in str(error)


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, as on Debian 12, Python matches `(a|b)*+` wrongly. Write `(?>(a|b)*)`."""
    sources = PROJECT.glob("claude_orchestrator*/**/*.py")
    assert [p.name for p in sources if re.search(r"(?<!\\)\)[*+?]\+", p.read_text())] == []
