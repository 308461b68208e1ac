"""A MkDocs hook that gives each file of examples/ a page, and leads the manual's links there.

The pages link to `../examples`, which works on GitHub and lies outside the site.
"""

import json
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

PROJECT = Path(__file__).parents[1]
LANGUAGES = {".py": "python", ".toml": "toml", ".yml": "yaml"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path in [PROJECT / "examples", *filter(is_shown, PROJECT.glob("examples/**/*"))]:
        name = path.relative_to(PROJECT).as_posix()
        content = f"# {name}\n\n{body_of(path)}\n"
        files.append(File.generated(config, page_of(name), content=content))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    link = r"\]\(\.\./((?:\.\./)*)(examples[^)#]*)"
    return re.sub(link, lambda found: f"]({found[1]}{page_of(found[2])}", markdown)


def is_shown(path: Path) -> bool:
    if path.is_dir():
        return not path.name.startswith((".", "_"))
    return path.suffix in (*LANGUAGES, ".ipynb") and is_shown(path.parent)


def page_of(name: str) -> str:
    return f"{name.rstrip('/')}/index.md" if (PROJECT / name).is_dir() else f"{name}.md"


def body_of(path: Path) -> str:
    if path.is_dir():
        inside = sorted(filter(is_shown, path.iterdir()))
        return "\n".join(
            f"- [{p.name}]({p.name}{'/index' if p.is_dir() else ''}.md)" for p in inside
        )
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".ipynb":
        return fenced(text, LANGUAGES[path.suffix])
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
    return "\n\n".join(fenced(cell, "python") if kind == "code" else cell for kind, cell in cells)


def fenced(code: str, language: str) -> str:
    return f"````{language}\n{code.rstrip()}\n````"
