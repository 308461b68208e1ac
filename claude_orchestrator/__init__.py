"""Hand work to Claude Code, and stay in control of it.

The public names are listed in `__init__.pyi`, where type checkers see them too. Each is imported
on first use, since every job's keeper imports this module and must start quickly.
"""

__version__ = "0.1.0"


def _homes() -> dict[str, str]:
    """The module of each public name."""
    import re

    with open(f"{__path__[0]}/__init__.pyi", encoding="utf-8") as stub:
        imports = re.findall(r"^from (\S+) import \(?\s*(\w+) as ", stub.read(), re.MULTILINE)
    return {name: module for module, name in imports}


def __getattr__(name: str) -> object:
    import importlib

    homes = _homes()
    if name == "__all__":
        return sorted(homes)
    if name not in homes:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(homes[name]), name)
    return value


def __dir__() -> list[str]:
    return [*sorted(_homes()), "__version__"]
