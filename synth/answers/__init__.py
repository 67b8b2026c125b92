"""What the calls return: data and its JSON. `synth.report` words and draws it."""

from collections.abc import Callable
from typing import Any

# How an answer shows itself as "text" and as "html". The package `synth` fills these in.
VIEWS: dict[str, Callable[[Any], str]] = {}
