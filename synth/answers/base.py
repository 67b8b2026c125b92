"""What every answer offers: JSON for programs, and its views for people."""

import json
from abc import ABC, abstractmethod
from typing import Any

from synth.answers import VIEWS
from synth.formats.numbers import to_json


class Answer(ABC):
    @abstractmethod
    def record(self) -> dict[str, Any]:
        """What `to_json` writes, with exact numbers still Fractions."""

    def to_json(self) -> str:
        """One JSON object. Parameters and runs have every digit that was proved; an infinite end is null."""
        return to_json(self.record())

    def to_dict(self) -> dict[str, Any]:
        """The JSON object as plain data, with floats for numbers."""
        return json.loads(self.to_json())

    def __repr__(self) -> str:
        return VIEWS["text"](self)

    def _repr_html_(self) -> str:
        return VIEWS["html"](self)
