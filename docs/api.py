"""Write api.md, the reference of the public names, from their signatures and docstrings."""

from collections.abc import Iterator
from pathlib import Path

import griffe

PAGE = Path(__file__).with_name("api.md")
PACKAGES = "synth", "stlset", "reach"
HEAD = """# API reference

Every public name, as `help()` describes it. [Python](python.md) is the introduction. The examples run as
tests, after `import reach, stlset, synth`. Bad input raises `InputError`.
`python docs/api.py` writes this page."""
# These modules also hold names that only the package itself calls.
MEMBERS = {"synth.certificates": ["save"], "synth.cluster": ["connected"]}


def public() -> dict[str, dict[str, griffe.Object]]:
    """For each package and module that users import: its functions and classes, by name."""
    loader = griffe.GriffeLoader(search_paths=[PAGE.parents[1]], docstring_parser="google")
    modules = {name: loader.load(name) for name in PACKAGES}

    def visit(module: griffe.Module) -> Iterator[tuple[str, dict[str, griffe.Object]]]:
        stub = module.filepath.with_suffix(".pyi")
        names = MEMBERS.get(module.path) or module.exports
        names = names or griffe.visit(module.name, stub, stub.read_text(encoding="utf-8")).imports
        members = {name: module[name] for name in sorted(names, key=lambda name: (name[0].isupper(), name))}
        yield module.path, {name: each for name, each in members.items() if not each.is_module}
        for each in members.values():
            yield from visit(each) if each.is_module else ()

    return dict(pair for module in modules.values() for pair in visit(module))


def signature(name: str, function: griffe.Function) -> str:
    """As it is called. The types are left to editors and type checkers."""
    parts, kinds = [], griffe.ParameterKind
    for each in function.parameters:
        if each.kind == kinds.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(each.kind, "")
        default = "" if stars or each.default is None else f"={each.default}"
        parts += [f"{stars}{each.name}{default}"] * (each.name not in ("self", "cls"))
    return f"{name}({', '.join(parts)})"


def table(heading: str, rows: list[tuple[str, str]]) -> str:
    cells = [(name, " ".join(text.split()).replace("|", r"\|").replace("*", r"\*")) for name, text in rows]
    return "\n".join([f"| {heading} | |", "|---|---|", *(f"| `{name}` | {text} |" for name, text in cells)])


def entry(path: str, member: griffe.Object) -> Iterator[str]:
    yield f"### {path}"
    sections = member.docstring.parsed
    called = member.members.get("__init__") if member.is_class else member
    if called and any(section.kind == "parameters" for section in sections):
        yield f"`{signature(member.name, called)}`"
    for section in sections:
        match section.kind:
            case "text":
                yield section.value.replace("*", r"\*") if "`" not in section.value else section.value
            case "parameters" | "attributes":
                heading = "Argument" if section.kind == "parameters" else "Attribute"
                yield table(heading, [(each.name, each.description) for each in section.value])
            case "functions":
                rows = [(signature(each.name, member[each.name]), each.description) for each in section.value]
                yield table("Method", rows)
            case "returns":
                yield "**Returns:** " + "\n".join(each.description for each in section.value)
            case "raises":
                yield from (f"**Raises** `{each.annotation}`: {each.description}" for each in section.value)
            case "examples":
                yield "\n".join(["```pycon", *(text for _, text in section.value), "```"])


def page() -> str:
    parts, modules = [HEAD], public()
    links = {
        path: ", ".join(f"[{name}](#{(path + name).replace('.', '').lower()})" for name in members)
        for path, members in modules.items()
    }
    parts.append(table("Module", list(links.items())))
    for path, members in modules.items():
        parts.append(f"## {path}")
        parts += [part for name, member in members.items() for part in entry(f"{path}.{name}", member)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
