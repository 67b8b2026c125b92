"""Values of parameters: from a file, from NAME=VALUE, or from Python."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from numbers import Number
from pathlib import Path
from typing import Any

from reach.errors import InputError
from synth.formats import RESULT_FORMAT
from synth.formats.numbers import quantity
from synth.formats.source import LocatedError, read_text

_EXAMPLE = 'Write {"parameters": {"k": 0.5}}.'
_SYNTAX = f"JSON takes plain double quotes and decimal points, and no comments or trailing commas. {_EXAMPLE}"


def read_record(path: Path) -> dict[str, Any]:
    """A JSON object whose numbers are the decimals written."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        for key, value in pairs:
            plain = "parameters" if key.strip().lower() == "parameters" else key.strip()
            if seen.setdefault(plain, value) is not value:
                raise LocatedError(f"{path}: '{key}' is given twice. Keep one.")
        return seen

    try:
        record = json.loads(read_text(path), parse_float=Decimal, object_pairs_hook=unique)
    except LocatedError:
        raise
    except json.JSONDecodeError as error:
        raise LocatedError(f"{path}, line {error.lineno}: This is not JSON: {error.msg}. {_SYNTAX}") from None
    except (RecursionError, ValueError, ArithmeticError):
        raise LocatedError(f"{path}: A value is nested too deeply or has too many digits.") from None
    if not isinstance(record, dict):
        raise LocatedError(f"{path}: This is not a JSON object. {_EXAMPLE}")
    return record


def read_parameters(path: Path) -> dict[str, Fraction]:
    """The `parameters` object of a result or any other JSON file, or else the whole object."""
    record = read_record(path)
    found = record.get("parameters", record)
    if "verdict" in record and isinstance(record.get("format"), int) and record["format"] > RESULT_FORMAT:
        raise LocatedError(f"{path}: A newer stlsynth wrote this result. Upgrade to read it.")
    if not isinstance(found, dict) or (found is record and not all(map(_is_single, found.values()))):
        raise LocatedError(f"{path}: There is no `parameters` object. {_EXAMPLE}")
    try:
        return flattened(found)
    except InputError as error:
        raise LocatedError(f"{path}: {error}") from None


def assignments(texts: Iterable[str]) -> dict[str, Fraction]:
    """The values of "k=1.5"."""
    pairs = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--set {text}: Write NAME=VALUE, such as --set k=1.5.")
        pairs[key.strip()] = value
    return flattened(pairs)


def flattened(tree: Any) -> dict[str, Fraction]:
    """The exact numbers of a dict, or of any pytree under the names that `reach.frontends` gives them."""
    if not isinstance(tree, Mapping) or not all(map(_is_single, tree.values())):
        tree = _named_leaves(tree)
    values = {}
    for key, leaf in tree.items():
        try:
            values[str(key).strip()] = quantity(leaf)
        except InputError:
            given = "null" if leaf is None else f"'{str(leaf)[:40]}'"
            advice = (
                "Each NAME=VALUE needs a --set of its own."
                if "=" in given
                else "Write one number, such as 0.5."
            )
            raise InputError(f"The value of '{key}' is {given}. {advice}") from None
    return values


def _is_single(value: Any) -> bool:
    return value is None or isinstance(value, str | Number) or getattr(value, "ndim", None) == 0


def _named_leaves(tree: Any) -> dict[str, Any]:
    import jax

    from reach.frontends import flatten

    leaves, shape = jax.tree.flatten(tree)
    if not all(isinstance(leaf, int | Decimal | Fraction) for leaf in leaves):
        return flatten(tree)
    # `flatten` rounds to floats, so it names the positions of exact numbers instead.
    return {key: leaves[int(i)] for key, i in flatten(jax.tree.unflatten(shape, range(len(leaves)))).items()}
