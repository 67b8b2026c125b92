"""The networks of a problem: in the files that it names, and as text in its document."""

import base64
import binascii
from pathlib import Path
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression.network import TRAINABLE, Network
from reach.model.system import entry
from synth.problem.sections import Sections, Where

MAX_LAYERS, MAX_TRAINED_WIDTH = 50, 1_000


def checked(section: Sections, where: Where) -> Sections:
    """One [neural.NAME], whose entries each have their type already."""
    for key, example in ("inputs", '["x", "y - 0.5"]'), ("outputs", '["force"]'):
        if not section.get(key):
            raise InputError(f"The network's {key} are missing. List them: {key} = {example}.", where)
    given = [key for key in ("file", "network") if key in section]
    if len(given) > 1 or ("file" in section and "layers" in section):
        other = "network" if len(given) > 1 else "layers"
        raise InputError(f"'{other}' takes the place of 'file'. Keep one.", (*where, other))
    if not given and "layers" not in section:
        raise InputError(
            'Name an ONNX file, file = "net.onnx", or layers to train: layers = [16, 16].', where
        )
    if "layers" not in section:
        if "activation" in section:
            raise InputError("A file has its own activations. Remove this line.", (*where, "activation"))
        return section
    if not section.get("train", True):
        raise InputError("A network with 'layers' is always trained. Remove this line.", (*where, "train"))
    return section | {"activation": section.get("activation", TRAINABLE[0])}


def hidden_layers(value: Any, where: Where) -> list[int]:
    widths = list(value) if isinstance(value, list | tuple) else [value]
    if len(widths) > MAX_LAYERS or not all(type(n) is int and 0 < n <= MAX_TRAINED_WIDTH for n in widths):
        raise InputError(
            f"List up to {MAX_LAYERS} hidden layers, each of 1 to {MAX_TRAINED_WIDTH:,} neurons: [16, 16]."
        )
    return widths


def activation(value: Any, where: Where) -> str:
    if (word := str(value).strip().lower()) not in TRAINABLE:
        hint = suggestion(word, TRAINABLE) or f" Use one of: {', '.join(TRAINABLE)}."
        raise InputError(f"There is no activation '{value}'.{hint}")
    return word


def file_name(value: Any, where: Where) -> str:
    if not isinstance(value, str | Path) or not str(value).isprintable():
        raise InputError('Name an ONNX file, in quotes: file = "net.onnx".')
    return str(value).replace("\\", "/")


def from_text(value: Any, where: Where) -> Network:
    """The network itself, or that of an ONNX file in Base64."""
    if isinstance(value, Network):
        return value
    from synth.formats.onnx import from_bytes

    try:
        data = base64.b64decode(str(value), validate=True)
    except (binascii.Error, ValueError):
        raise InputError("This takes a whole ONNX file in Base64. To name a file, use 'file'.") from None
    return from_bytes(data)


def to_text(network: Network) -> str:
    from synth.formats.onnx import to_bytes

    return base64.b64encode(to_bytes(network)).decode()


def with_files_read(problem: Sections, folder: Path) -> tuple[Sections, list[Path]]:
    """The problem with a `network` in place of each `file`, and the files that were read."""
    sections, files = dict(problem.get("neural", {})), []
    for key, section in sections.items():
        if "file" in section:
            from synth.formats.onnx import read_network

            with entry("neural", key, "file"):
                network, external = read_network(path := folder / section["file"])
            files += [path, *external]
            sections[key] = {k: v for k, v in section.items() if k != "file"} | {"network": network}
    return problem | {"neural": sections} if sections else problem, files
