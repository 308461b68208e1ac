"""A Griffe extension that shows the public names as a caller meets them."""

import dataclasses
from typing import Any

import griffe

# Only the library makes the other classes, so their constructors would mislead.
MADE_BY_CALLERS = {
    *("Agent", "Allow", "Deny", "Hook", "Policy", "Role", "Rules", "Sandbox", "ShellRunner"),
    *("Task", "TmuxController", "ScriptedCloud", "ScriptedGitHub", "ScriptedModel"),
}
log = griffe.get_logger("reference")


class Reference(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        if pkg.name != "claude_orchestrator":
            return
        exported = [*pkg.members.values(), *map(pkg["testing"].get_member, pkg["testing"].exports)]
        public = [member.final_target for member in exported if member.is_alias]
        for cls in (each for each in public if each.is_class):
            for each in [cls, *cls.mro()]:
                move_attribute_texts(each)
        shown = {}
        for each in public:
            members = members_of(each) if each.is_class else []
            shown |= {member.path: member for member in [each, *members]}
        for each in shown.values():
            inherit_docstring(each)
            if not each.docstring and each.name != "__init__":
                log.warning(f"{each.path} is public, and has no docstring")
        for each in shown.values():
            if each.is_attribute:
                each.annotation = spelt_out(each.annotation, pkg)
                each.labels &= {"property"}
            elif each.is_function:
                list_options(each, pkg)
                for parameter in each.parameters:
                    parameter.annotation = spelt_out(parameter.annotation, pkg)
                each.returns = spelt_out(each.returns, pkg)
                each.labels -= {"abstractmethod"}
        for cls in (each for each in public if each.is_class):
            cls.labels.clear()
            for each in [] if cls.name in MADE_BY_CALLERS else [cls, *cls.mro()]:
                each.members.pop("__init__", None)


def members_of(cls: griffe.Class) -> list[griffe.Object]:
    members = [m.final_target if m.is_alias else m for m in cls.all_members.values()]
    return [m for m in members if m.name == "__init__" or not m.name.startswith("_")]


def move_attribute_texts(cls: griffe.Class) -> None:
    """Give each field its line of "Attributes:", so that it is shown once and can be linked to."""
    if not cls.docstring or "\nAttributes:\n" not in cls.docstring.value:
        return
    sections = griffe.parse_google(cls.docstring, warn_missing_types=False)
    (listed,) = (s.value for s in sections if s.kind is griffe.DocstringSectionKind.attributes)
    for item in listed:
        # Griffe misses an attribute that is set outside __init__.
        if item.name not in cls.members and f"self.{item.name}" in cls.source:
            cls.set_member(item.name, griffe.Attribute(item.name, lineno=cls.lineno))
        if item.name not in cls.members:
            log.warning(f"{cls.path} describes {item.name!r}, which it does not have")
            continue
        field = cls.members[item.name]
        field.docstring = griffe.Docstring(item.description, parent=field)
        if "instance-attribute" in field.labels and "dataclass" not in cls.labels:
            field.value = None  # It is an expression from inside __init__.
        if field.annotation is None and item.name in cls.parameters:
            field.annotation = cls.parameters[item.name].annotation
    before, _, rest = cls.docstring.value.partition("\nAttributes:\n")
    cls.docstring.value = "\n".join([before, rest.partition("\n\n")[2]]).strip()


def inherit_docstring(member: griffe.Object) -> None:
    for base in member.parent.mro() if member.parent.is_class else []:
        if not member.docstring and member.name in base.members:
            member.docstring = base.members[member.name].docstring


def list_options(function: griffe.Function, pkg: griffe.Module) -> None:
    """Name and link each keyword that `**options: Unpack[...]` stands for."""
    if "options" not in function.parameters:
        return
    name = str(function.parameters["options"].annotation.slice)
    # If the class is private, the function's own docstring describes the keywords.
    if name in pkg.members:
        keys = sorted(pkg[name].all_members)
        links = ", ".join(f"[`{key}`][{home_of(key, pkg[name], pkg)}.{key}]" for key in keys)
        documented = function if function.docstring else function.parent
        documented.docstring.value += f"\n\n**Options:** {links}."


def home_of(name: str, options: griffe.Alias, pkg: griffe.Module) -> str:
    """The reference shows the run options once, and not again under each class that has them."""
    extends_run_options = "RunOptions" in [base.name for base in options.mro()]
    inherited = extends_run_options and name not in options.members
    return pkg["RunOptions"].path if inherited else options.path


def spelt_out(hint: Any, pkg: griffe.Module) -> Any:
    """The type with no `Annotated`, and with what each of our private aliases stands for."""
    if isinstance(hint, list | tuple):
        return [spelt_out(part, pkg) for part in hint]
    if str(hint) == "builtins.list":
        return "list"
    if isinstance(hint, griffe.ExprName):
        package, _, path = hint.canonical_path.partition(".")
        named = pkg[path] if package == pkg.name else None
        if named and named.is_attribute and named.parent.is_module:
            is_alias = not isinstance(named.value, griffe.ExprCall)
            return spelt_out(named.value, pkg) if is_alias else hint
        return hint
    if isinstance(hint, griffe.ExprSubscript) and str(hint.left) == "Annotated":
        return spelt_out(hint.slice.elements[0], pkg)
    # In full, these fill a screen. The docstrings say what each function is given and returns.
    if isinstance(hint, griffe.ExprSubscript) and str(hint.left) == "Callable":
        return hint.left if "Awaitable" in str(hint) else hint
    if isinstance(hint, griffe.Expr):
        parts = {f.name: spelt_out(getattr(hint, f.name), pkg) for f in dataclasses.fields(hint)}
        return type(hint)(**parts)
    return hint
