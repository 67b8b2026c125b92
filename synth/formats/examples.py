"""The example problems that ship with the package."""

from pathlib import Path

from reach.errors import InputError, suggestion

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds them inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "examples"


def examples() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.rglob("*.toml"))}


def example(name: str) -> Path:
    """Find an example problem.

    Args:
        name: One of those that `stlsynth example` lists.

    Returns:
        The path of its file, which every call takes as a problem.

    Examples:
        >>> synth.example("laub_loomis").name
        'laub_loomis.toml'
    """
    known = examples()
    key = name.lower().removesuffix(".toml").replace("-", "_")
    if key not in known:
        hint = suggestion(key, known) or f" Choose from: {', '.join(known)}."
        raise InputError(f"There is no example '{name}'.{hint}")
    return known[key]
