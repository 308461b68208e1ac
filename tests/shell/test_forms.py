"""The forms that agents type: harmless lines run, and the same shapes around harm do not."""

import os
import subprocess
import sys

import pytest

from claude_orchestrator import ShellRunner
from claude_orchestrator.errors import CommandNotAllowed
from claude_orchestrator.shell.guard import AllowList
from claude_orchestrator.shell.runner import bash_argv

LISTED = ["git status", "git log", "git diff", "git merge-base", "git rev-parse", "git ls-files"]
LISTED += ["echo", "cat", "ls", "grep", "sort", "diff", "head", "wc", "find", "sed", "awk", "tr"]
LISTED += ["cd", "pwd", "read", "export", "env", "printenv", "printf", "[", "true", "false", "time"]
LISTED += ["make", "python", "pytest", "basename", "xargs", "tee", "seq", "wait", "sh", "bash"]
LISTED += ["pushd", "command", "unset", "declare", "readonly", "mapfile", "getopts", "set"]

# Each line, with what it prints.
SUBSTITUTIONS = {
    "git diff $(git merge-base main HEAD)": "",
    'cd sub; cd "$(git rev-parse --show-toplevel)" && ls a.txt': "a.txt",
    "echo `cat a.txt`": "one",
    'echo "in `basename "$PWD"`"': "in repo",
    "diff <(sort a) <(sort b)": "",
    'echo "$(basename "$(pwd)")"': "repo",
    "cat $(git ls-files '*.txt' | head -1)": "one",
    'head=$(git log -1 --format=%s); echo "$head"': "Start",
    "echo a > >(tr a b) | cat": "b",
    'echo "$(< a.txt)"': "one",
    '[ -z "$(git diff --stat -- "a.txt")" ] && echo clean': "clean",
}
COMPOUNDS = {
    'for f in src/*.py; do wc -l "$f"; done': "1 src/x.py",
    'for f in *.txt\ndo\n  sed -n 1p "$f"\n  wc -l < "$f"\ndone': "one 1 two 1",
    "for i in {1..3}; do echo $((i * 2)); done": "2 4 6",
    "for ((i = 0; i < 2; i++)); do echo $i; done": "0 1",
    "for _ in $(seq 3); do echo a; break; done": "a",
    'ls *.txt | while read -r f; do cat "$f"; done': "one two",
    'while IFS= read -r line; do echo "[$line]"; done < a.txt': "[one]",
    'while read -r f; do sort -u -- "$f"; done < <(ls a.txt)': "one",
    "i=0; while [ $i -lt 2 ]; do i=$((i + 1)); done; echo $i": "2",
    "until [ -f a.txt ]; do echo waiting; done; echo there": "there",
    "if grep -q x a.txt; then echo 1; elif true; then echo 2; else echo 3; fi": "2",
    "if ! false; then\n  # a comment\n  echo yes\nfi 2>&1": "yes",
    'case "$(cat a.txt)" in two | x) echo 2 ;; o*) echo 1 ;; *) echo 0 ;; esac': "1",
    "[[ -f x ]] || echo none": "none",
    '[[ -d sub && ( "$PWD" == */repo || ! -e a ) ]] && echo yes': "yes",
    '[[ v12 =~ ^v([0-9]+|x y)$ ]] && echo "${BASH_REMATCH[1]}"': "12",
    "false; [[ $? -ne 0 && -v HOME ]] && echo failed": "failed",
    "(cd sub && ls)": "c.txt",
    "{ cat a.txt; cat b.txt; } | head -1": "one",
    "time (cat a.txt)": "one",
    "cat a.txt & pid=$!; wait $pid": "one",
}
GIT_OPTIONS = {
    "git -C sub status -s .": "?? ./",
    "git --no-pager log --format=%s": "Start",
    "git -P -C sub -C .. --no-optional-locks diff": "",
    'git -C "$(pwd)" ls-files a.txt': "a.txt",
    'for d in sub src; do git -C "$d" rev-parse --show-prefix; done': "sub/ src/",
}
VARIABLES = {
    "FOO=1 make": "foo=1 debug=",
    "env DEBUG=1 make": "foo= debug=1",
    "PYTHONDONTWRITEBYTECODE=1 pytest": "1",
    'FOO="a b" DEBUG=$(cat a.txt) make': "foo=a b debug=one",
    'env -u FOO "NODE_ENV=a b" RUST_LOG="$PWD" printenv NODE_ENV': "a b",
    "export FOO=2; time DEBUG=3 make": "foo=2 debug=3",
    "export n=3; echo $((n + 1))": "4",
    "n=1; m=$n; declare k=2; readonly j=3; echo $((m + k + j))": "6",
    "export REV=$(git log -1 --format='%s  a'); printenv REV": "Start a",
    "FOO=1; unset FOO; echo ${FOO:-gone}": "gone",
    "mapfile -t l < a; printf -v n %s- ${l[1]}; getopts a opt -a; echo $n $opt": "1- a",
    "RC=$? FILE_PATH=a GIT_SHA=b CREDIT=c CABIN=d HISTORY=e; echo $RC $HISTORY": "0 e",
    "GIT_AUTHOR_NAME=Ann printenv GIT_AUTHOR_NAME": "Ann",
}
DOCUMENTS = {
    "python - <<'EOF'\nprint('$(touch m)', \\\n  \"`a`\")\nEOF": "$(touch m) `a`",
    'cat <<EOF | tr a-z A-Z\n"$(cat a.txt)" \\$x ${u:-b}\nEOF\necho end': '"ONE" $X B end',
    "if true; then\n\tcat <<-END\n\t\ta\n\tEND\nfi": "a",
    'cat <<A; cat <<"B"\n1\nA\n$2\nB': "1 $2",
    "echo \"$(cat <<'EOF'\nIt's 1) `a`\n\nb\nEOF\n)\"": "It's 1) `a` b",
    'grep -c o <<< "$(cat a.txt b.txt)"': "2",
    'IFS=: read -ra parts <<< a:b; echo "${parts[1]}" ${#parts[@]}': "b 2",
    "sh -c 'for f in a; do cat <<E\n$f\nE\ndone'": "a",
}
EXPANSIONS = {
    "echo ${EDITOR:-none}": "none",
    "false | true; echo ${PIPESTATUS[0]} ${PIPESTATUS[@]}": "1 1 0",
    "echo $((6 * 7)) $(( (1 + 0x2) ** 2 % 5 ))": "42 4",
    'f=src/x.py; echo "${f##*/}" ${f%.py} ${f/x/y} ${#f}': "x.py src/x src/y.py 8",
    "f=abc; echo ${f:1:1} ${f: -1} ${f^^} ${f:+set}": "b c ABC set",
    'echo "${u:-"a b"}" ${u:-"$(cat a.txt)"} ${u:=c} $u': "a b one c c",
}
OPERANDS = {
    "sort -u *.txt": "one two",
    "cd sub && sed -n p *.txt": "three",
    "sort */*.txt {a,b}.txt": "one three two",
    'find "$PWD" | grep -c c.txt': "1",
    'find "$PWD/sub" -type f -exec cat {} +': "three",
    'find "$(pwd)" -name c.txt -exec cat {} \\;': "three",
    'read -r name <<< c.txt; find . -name "$name"': "./sub/c.txt",
    "FILE=src/x.py; sed -n 1p $FILE; [ -f $FILE ]": "pass",
    "for d in sub src; do git -C $d rev-parse --show-prefix; done": "sub/ src/",
    'd=src; for f in "$d"/*.py; do sed -n 1p "$f"; wc -l < "$f"; done': "pass 1",
    'f=/dev/null; wc -l < "$f"; wc -l < /dev/nul?': "0 0",
    "printf 'a b\\tc\\n' | sort -t$'\\t' -k2 | awk -F$'\\t' '{ print $1 }'": "a b",
    'd=sub; sort "$d"/*.txt': "three",
    "awk -v n=\"$(cat b.txt)\" '{ print n }' a.txt": "two",
}
HARMLESS = SUBSTITUTIONS | COMPOUNDS | GIT_OPTIONS | VARIABLES | DOCUMENTS | EXPANSIONS | OPERANDS
HARMLESS |= {
    "git log --oneline | wc -l": "1",
    "grep -rn three sub 2>/dev/null || true": "sub/c.txt:1:three",
    "ls ./*.txt | xargs cat": "one two",
    "printf '%s\\n' a b | sort -r": "b a",
    "LC_ALL=C sort < a": "1 2",
    'true &&\\\necho "a\\\nb" |\\\ncat;\\\necho c': "ab c",
    "test -v HOME && echo set": "set",
}

CODE = "'a[$(touch m)]'"
# Each of these makes the file m when bash runs it.
ESCAPES = [
    *("echo $(echo $(touch m))", "echo a > >(touch m) | cat", "x=$(touch m)", "$(echo touch) m"),
    *("echo `echo \\`touch m\\``", "cat <<< $(touch m)", "for f in $(touch m); do echo; done"),
    *("for f in a; do touch m; done", "until touch m; do echo; done", "{ touch m; }"),
    *("if false; then echo; else touch m; fi", "case a in $(touch m)) ;; esac", "time (touch m)"),
    *("case a in a) touch m; esac", "[[ $(touch m) ]]", "[[ a =~ (`touch m`) ]]", "(echo) > m"),
    *("while false; do echo; done > m", "FOO=1 touch m", "env FOO=1 touch m", "cat <<E > m\nE"),
    *("ls() { touch m; }; ls", "coproc touch m; wait", "git -C sub init -q ../m"),
    "git -C . -c core.fsmonitor='touch m' status",
    "x='1 touch m'; env FOO=$x",
    "x='. -c core.fsmonitor=bin/ls'; git -C $x status",
    # Variables that choose what runs.
    *("PATH=bin ls", "PATH=bin; ls", "env PATH=bin ls", "time PATH=bin ls", "export PATH=bin; ls"),
    *("for PATH in bin; do ls; done", "read PATH <<< bin; ls", "command read PATH <<< bin; ls"),
    *("read -a -p -aPATH <<< bin; cd bin; ls", "((PATH = 0)); ls", "echo $((PATH = 0)); ls"),
    *("echo ${BASH_CMDS[0]:=bin/ls}; BASH_CMDS[ls]=bin/ls; ls", "BASH_ENV=bin/ls bash -c true"),
    *("GIT_EXTERNAL_DIFF=bin/ls git diff --no-index a b", "MAKEFLAGS='SHELL=bin/ls' make"),
    # Text that bash runs as code.
    *(
        f"x={CODE}; {use}"
        for use in (
            *("echo $((x))", "echo $(($x))", "((x))", "echo $[x]", "echo ${a[x]}", "echo ${!x}"),
            *("echo ${x:x}", "echo ${x:0:x}", "echo ${x@P}", "[[ $x -eq 1 ]]", "[[ 1 -lt x ]]"),
            *("[[ -v $x ]]", "a[x]=1", "a=([x]=1)", 'read "$x" <<< a', "OPTIND=$x", "RANDOM=x"),
            *("for ((; x; )); do break; done", "false && x=1; echo $((x))", "i=1; i=x; ((i))"),
            *('i=1; read i <<< "$x"; ((i))', "i=1; export i=x; ((i))", "i=1; time i=x; ((i))"),
            *("echo ${i:=x}; ((i = i))", "dumb=x; false && TERM=1; ((TERM))"),
            *("a1=x; a=1; i=1; ((a$i))", "i=1; env i=\"$x\" bash -c '((i))'"),
        )
    ),
    f"[[ -z =~ ||-v {CODE} ]]",
    f"for _ in 1; do echo {CODE}; ((_)); done",
    # Places where bash reads text in its own way.
    *("echo \"${u:-'$(touch m)'}\"", 'echo "${u:-"$"(touch m)}"', "cat ${u:-<(touch m)}"),
    *("cat <<E\n'$(touch m)'\nE", "cat <<E\n  $(touch m)\nE", "cat <<-E\n\tE\ntouch m\nE"),
    *("cat <<EF\nE\\\nF\ntouch m\nEF", "echo $(cat <<'E'\nE)\ntouch m\nE\n)"),
    *("echo $((touch m) )", "((touch m) )", "[[ -q =~ ||(#$(touch m)\na) ]]"),
    *("sh -c '[[ a || touch == m ]]; [[ a > m ]]'", "sh -c 'touch=1 m=1; ((touch m))'"),
    # Words that turn into an option.
    "for x in a -exec; do find . -maxdepth 0 \"$x\" touch m ';'; done",
    'x=-exec y=\';\'; find . -maxdepth 0 "$x" touch m "$y"',
    "x='. -exec touch m ;'; find $x",
    "find $(echo . -exec touch m ';')",
    "env -u HOME bash -c 'find . \"$HOME\"-exec touch m \\;'",
    "x=a; echo -exec | xargs -I a find . \"$x\" touch m ';'",
    "pushd -n -- -exec; find . ~1 touch m ';'",
    *(
        f"pushd -n -- -exec; {sets} x=~1; find . -maxdepth 0 \"$x\" touch m ';'"
        for sets in ("", "export", "time", "declare", "readonly")
    ),
    "x='a -exec touch m ;'; y=$x; find $y",
    "for x in 'a -exec touch m ;'; do find $x; done",
    "false && d=sub; git -C $d diff init -q ../m",
    "y='a PATH=bin'; command export x=$y; ls",
    "y='a PATH=bin'; \\export x=$y; ls",
    "read -a x <<< a; declare x='($(touch m))'",
    "read -a x <<< a; y='($(touch m))'; declare x=$y",
    'echo "$\\\n(touch m)"',
    "echo a\\;\\\n#$(touch m)",
]
# Each with the entry that spells out its beginning.
LISTED_ESCAPES = [
    ("unset FOO", "unset FOO 'DIRSTACK[$(touch m)]'"),
    ("declare -x", "declare -x PATH=bin; ls"),
    ("typeset -A n", "typeset -A n; typeset -A n='([a]=$(touch m))'"),
    ("readonly A=1", "readonly A=1 PATH=bin; ls"),
    ("readonly -a", "readonly -a n='($(touch m))'"),
    ("declare -i n", f"declare -i n; n={CODE}"),
    ("declare -n", "declare -n n=PATH; n=bin; ls"),
    ("mapfile -t n", f"n=0; mapfile -t n < <(echo {CODE}); echo $((n))"),
    ("readarray -C", "readarray -C 'touch m' -c 1 <<< a"),
    ("printf -v n", f"(n=1); printf -v n %s {CODE}; echo $((n))"),
    ("printf -v n", "printf -v n -v PATH bin; ls"),
    ("printf %n", "printf %n PATH; ls"),
    ("getopts a", f"a={CODE}; n=1; getopts a n -a; echo $((n))"),
    ("read -i", "read -i -p PATH <<< bin; ls"),
    ("test -v", f"test -v {CODE}"),
    ("let n++", f"n={CODE}; let n++"),
    ("wait -p", f"echo & wait -p {CODE} $!"),
    ("wait", f"false && n=1; echo & wait $n -p {CODE} $!"),
    ("hash -r", "hash -r -p bin/ls ls; ls"),
    ("eval echo", "eval echo ';touch m'"),
    ("export IFS=/", "export IFS=/; x=a/-exec; find $x touch m ';'"),
]


@pytest.fixture
def project(repo):
    files = {
        "a": "2\n1\n",
        "b": "1\n2\n",
        "sub/c.txt": "three\n",
        "src/x.py": "pass\n",
        "diff/.keep": "",
        "Makefile": "all:\n\t@echo foo=$$FOO debug=$$DEBUG\n",
        "tools/pytest": "#!/bin/sh\necho $PYTHONDONTWRITEBYTECODE\n",
        **dict.fromkeys(("bin/ls", "0/ls"), f"#!/bin/sh\n: >{repo}/m\n"),
    }
    for name, text in files.items():
        (repo / name).parent.mkdir(exist_ok=True)
        (repo / name).write_text(text)
        (repo / name).chmod(0o755)
    return repo


@pytest.mark.wiring
def test_harmless_lines_run(project):
    env = {"PATH": f"{project}/tools:{sys.prefix}/bin:/usr/bin:/bin"}
    env |= dict.fromkeys(("EDITOR", "FOO", "DEBUG", "PYTHONDONTWRITEBYTECODE", "MAKELEVEL"))
    shell = ShellRunner(LISTED, cwd=project, env=env)
    printed = {line: " ".join(shell.run(line, check=True).stdout.split()) for line in HARMLESS}
    assert printed == HARMLESS


@pytest.mark.wiring
def test_each_escape_works_in_bash_and_is_refused(project):
    env = {"PATH": "/usr/bin:/bin", "HOME": str(project)}
    cases = [(LISTED, line) for line in ESCAPES]
    cases += [([entry, "ls", "echo", "find"], line) for entry, line in LISTED_ESCAPES]
    accepted, harmless = [], []
    for entries, line in cases:
        try:
            AllowList(entries).line_to_run(line, str(project), env)
            accepted.append(line)
        except CommandNotAllowed:
            subprocess.run(bash_argv("bash", line), cwd=project, env=env, capture_output=True)
        if not (project / "m").exists():
            harmless.append(line)
        subprocess.run(["rm", "-rf", project / "m"], check=True)
    assert (accepted, harmless) == ([], [])


@pytest.mark.parametrize(
    "line",
    [
        *("git -C sub commit", "git --exec-path=. status", "git --git-dir=x status"),
        *("git --config-env=a=B status", "git -p status", "git -C status commit"),
        *("echo ${CDPATH:=.}", "IFS=x", "IFS=x ls", "LD_PRELOAD=./a.so ls", "PAGER=a git log"),
        *("CC=a make", "PYTHONPATH=. pytest", "NODE_OPTIONS=a ls", "npm_config_shell=a ls"),
        *('cat < "$x"', 'x=/dev/tcp/127.0.0.1/9; cat < "$x"', 'cat < "$PWD/a"', "cat < ~+/a"),
        *('sort -o -- "$x"', 'sort --s -- "$x"', "sort -*", "sort {-,}*", "bash -c 'sort *'"),
        *("cat 1<<< a", "cat <<E $(echo\n)\nE", "echo $(cat <<E\nE\necho a; echo b)"),
        "LC_ALL=zh_CN.GBK\necho 'é'",
        "echo é; find *.txt -exec env LC_ALL=zh_CN.GBK ls \\;",
        *('d=/dev; cat < "$d"/tcp/127.0.0.1/9', 'false && d=a; cat < "$d"/dev/tcp/127.0.0.1/9'),
        *("x=' /dev/tcp/127.0.0.1/9'; cat < $x", "for f in *; do sort $f; done", "ls |\\\n| ls"),
        *("cat <<E\n$(sort *)\nE", "echo $(sort * | cat <<E\nE\n)", 'sort * "./$(ls)"'),
        "cat <<E; for d in a; do\n$(git -C $d status)\nE\necho; done",
        *("unset -f _allow_list_glob", "GIT_EDITOR=a ls", "NODE_BIN=a ls", "HISTFILE=a"),
    ],
)
def test_a_line_whose_effect_is_not_sure_is_refused(line):
    with pytest.raises(CommandNotAllowed):
        AllowList(LISTED).line_to_run(line)


def test_no_variable_that_bash_fills_counts_as_a_number():
    listing = ["bash", "-c", "cd /; [[ a =~ a ]]; read <<< a; compgen -v"]
    names = subprocess.run(listing, env={}, capture_output=True, text=True).stdout.split()
    assert "BASH_REMATCH" in names
    for name in names:
        with pytest.raises(CommandNotAllowed):
            AllowList(LISTED).line_to_run(f"{name}=1; (({name}))")


def test_an_inherited_value_is_not_trusted():
    line = "false && n=1; echo $((n))"
    ShellRunner(LISTED, env={"n": None}).check(line)
    with pytest.raises(CommandNotAllowed, match="not sure to be a number"):
        ShellRunner(LISTED, env={"n": "a[$(touch m)]"}).check(line)


@pytest.mark.wiring
def test_a_glob_that_matches_an_option_is_refused(project):
    (project / "sub" / "--compress-program=x.txt").touch()
    shell = ShellRunner(LISTED, cwd=project)
    for line, cwd in (
        ("sort -u *.txt", "sub"),
        ("cd sub && env sort [-c]*", None),
        ('for f in *; do sort "$f"; done', "sub"),
    ):
        with pytest.raises(CommandNotAllowed, match=r"matches '--compress.* Begin it with \./"):
            shell.run(line, cwd=cwd)
    assert shell.run("sort c*.txt ./*.txt; env echo *", cwd="sub").stdout.split() == [
        *("three", "three", "--compress-program=x.txt", "c.txt")
    ]


@pytest.mark.wiring
def test_a_file_that_appears_after_the_check_is_no_option(project):
    (project / ".hidden.txt").write_text("hidden\n")
    line = 'tee ./-om.txt; python -c \'import os; os.renames("b", "-osub/b.txt")\'; '
    shell = ShellRunner(LISTED, cwd=project, env={"PATH": f"{sys.prefix}/bin:/usr/bin:/bin"})
    for use, name in (
        ("sort *.txt", "-om.txt"),
        ("sort */*.txt", "-osub/b.txt"),
        ('for f in *.txt; do sort a "$f"; done', "-om.txt"),
    ):
        done = shell.run(line + use)
        assert (done.exit_code, done.stdout) == (126, "")
        assert f"matches '{name}'" in done.stderr
        assert not (project / "m.txt").exists()
        (project / "-om.txt").unlink()
        os.renames(project / "-osub/b.txt", project / "b")


@pytest.mark.wiring
def test_a_trusted_glob_changes_nothing_else(project):
    for name in ("-x.log", "b.log", "sub/-1.txt", ".hidden.txt", "a b.txt"):
        (project / name).write_text(f"{name}\n")
    shell = ShellRunner(LISTED, cwd=project)
    for line in (
        "sort *.txt; cat -- *.log",
        "sort *.txt # a comment\nls -d -- */.",
        'for d in sub; do (cd "$d"; for f in *.txt; do wc -l < "$f"; done); done',
        'cd sub; for f in *.txt; do wc -l < "$f"; done',
        'set -eu; ! true; for f in *.txt *.none; do echo $?; sed -n 1p "$f"; done; echo end',
        'echo "`sort -t, *.txt`" ${u:-$(sort [a]*)}; sort ?.txt - <<E | head -2\na\nE',
        'x=*.txt; sort "$x"',
    ):
        bash = subprocess.run(["bash", "-c", line], cwd=project, capture_output=True, text=True)
        done = shell.run(line)
        assert (done.exit_code, done.stdout, done.stderr) == (
            *(bash.returncode, bash.stdout, bash.stderr),
        )


@pytest.mark.parametrize(
    "line", ["echo $(cat <<E\nE\n)", "echo $(ls # )\n)", "cat <(case a in a) ls;; esac)"]
)
def test_an_old_bash_gets_no_substitution_that_it_may_end_elsewhere(line):
    allow_list = AllowList(LISTED)
    assert allow_list.line_to_run(line, bash_version=4) == line
    with pytest.raises(CommandNotAllowed, match="older than 4"):
        allow_list.line_to_run(line, bash_version=3)
    allow_list.line_to_run("echo $(echo ${#x} showcase a#) # a", bash_version=3)


@pytest.mark.parametrize(
    ("line", "advice", "mended"),
    [
        ('sed -n "${i}p" a', "written out.*awk -v", "awk -v n=\"$n\" 'NR == n' a"),
        ('sed -n 1p "$f"', r"with \./, or put -- before", 'sed -n 1p -- "$f"'),
        ("sort $f", r"with \./ inside double quotes", 'sort "./$f"'),
        ('printf "$f: "', "Write the format out", "printf '%s: ' \"$f\""),
        ("[ -f $f ]", "in double quotes", '[ -f "$f" ]'),
        ("set -f", "how bash reads.*whole command", "set -o noglob"),
        ("shopt -s globstar", "how bash reads.*whole command", "shopt -s nullglob"),
        ("git -c a.b=c log", "its value and the subcommand", "git -c color.ui=never log"),
        ("git -c a.b=c status", "its value and the subcommand", "git status"),
        ('echo "$\\\nx"', "joins the next line", 'echo "\\\n$x"'),
        ("npm_version=1", "another name, such as `my_value`", "my_value=1"),
        ("declare x=$(ls)", "`name=value` alone", "x=$(ls); declare x"),
    ],
)
def test_the_advice_of_a_refusal_works(line, advice, mended):
    entries = ["set -o noglob", "shopt", "shopt -s nullglob", "git -c color.ui=never log"]
    for allow_list in (AllowList(LISTED + entries), AllowList([*LISTED, *entries, "git"])):
        with pytest.raises(CommandNotAllowed, match=advice):
            allow_list.line_to_run(line)
        allow_list.line_to_run(mended)


@pytest.mark.parametrize(
    "opening", ["$(", "( ", "${a:-", "$((", "{ ", '"$(echo ', "[[ ( ", "<(ls "]
)
def test_deep_nesting_gets_an_answer(opening):
    with pytest.raises(CommandNotAllowed):
        AllowList(LISTED).line_to_run(opening * 10_000)
