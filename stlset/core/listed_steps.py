"""The strides of a tube's steps as text. Each is rounded up to four significant bits, which most have."""

import base64
import zlib

import numpy as np

from reach.errors import InputError
from reach.integration.integrate import MAX_LISTED_STEPS
from reach.kernels import Vector

_MOST_BYTES = 4 * MAX_LISTED_STEPS
_SHORTEST = 8 * 52  # the rung of one tick


def packed(strides: Vector | None) -> str | None:
    """Rung r of the ladder is the stride (16 - r mod 8)/16 * 2^-(r div 8). Their changes are compressed."""
    if strides is None:
        return None
    mantissa, exponent = np.frexp(strides)
    rungs = (16 - np.ceil(16 * mantissa) - 8 * exponent).astype("<i2")
    return base64.b64encode(zlib.compress(np.diff(rungs, prepend=rungs.dtype.type(0)).tobytes())).decode()


def unpacked(text: str | None) -> Vector | None:
    if text is None:
        return None
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _MOST_BYTES)
    except zlib.error:
        raise InputError("The plan's list of steps is damaged.") from None
    rungs = np.cumsum(np.frombuffer(data, "<i2"))
    if not ((rungs >= 0) & (rungs <= _SHORTEST)).all():
        raise InputError("The plan lists a step that is too long or too short.")
    return np.ldexp(1 - rungs % 8 / 16, -(rungs // 8))
