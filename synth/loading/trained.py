"""The trained networks and arrays in the file of a result."""

from pathlib import Path

import numpy as np

from reach.expression.network import Network
from synth.formats.neural import from_text
from synth.formats.parameters import read_record
from synth.formats.source import LocatedError
from synth.loading.functions import Arrays, trained_leaves, with_leaves


def read_trained(path: Path, like: Arrays) -> tuple[dict[str, Network], Arrays]:
    """Each by its name. A file has only the numbers of a pytree, which take the form of the one in `like`."""
    record, arrays = read_record(path), {}
    if "verdict" not in record:
        return {}, {}
    try:
        for key in like.keys() & record.get("arrays", {}).keys():
            pairs = list(zip(record["arrays"][key], trained_leaves(like[key]), strict=True))
            if any(np.shape(new) != old.shape for new, old in pairs):
                raise ValueError(key)
            arrays[key] = with_leaves(like[key], [np.array(new, old.dtype) for new, old in pairs])
        return {key: from_text(text, ()) for key, text in record.get("neural", {}).items()}, arrays
    except (AttributeError, TypeError, ValueError):
        message = "Its trained weights are damaged, or have another shape. Solve the problem again."
        raise LocatedError(f"{path}: {message}") from None
