"""The forms that agents type: harmless lines run, and the same shapes around harm do not."""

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
LISTED += ["pushd", "command"]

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
]


@pytest.fixture
def project(repo):
    files = {
        "a": "2\n1\n",
        "b": "1\n2\n",
        "sub/c.txt": "three\n",
        "src/x.py": "pass\n",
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
    allow_list, env = AllowList(LISTED), {"PATH": "/usr/bin:/bin", "HOME": str(project)}
    accepted, harmless = [], []
    for line in ESCAPES:
        try:
            allow_list.check(line, str(project), env)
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
    ],
)
def test_a_line_whose_effect_is_not_sure_is_refused(line):
    with pytest.raises(CommandNotAllowed):
        AllowList(LISTED).check(line)


def test_no_variable_that_bash_fills_counts_as_a_number():
    listing = ["bash", "-c", "cd /; [[ a =~ a ]]; read <<< a; compgen -v"]
    names = subprocess.run(listing, env={}, capture_output=True, text=True).stdout.split()
    assert "BASH_REMATCH" in names
    for name in names:
        with pytest.raises(CommandNotAllowed):
            AllowList([]).check(f"{name}=1; (({name}))")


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
    assert shell.run(line + "sort *.txt */*.txt").stdout == "one\nthree\ntwo\n"
    assert not (project / "m.txt").exists()


@pytest.mark.parametrize(
    "opening", ["$(", "( ", "${a:-", "$((", "{ ", '"$(echo ', "[[ ( ", "<(ls "]
)
def test_deep_nesting_gets_an_answer(opening):
    with pytest.raises(CommandNotAllowed):
        AllowList(LISTED).check(opening * 10_000)
