"""Trees of cells. A cell is only ever made by cutting another in two, so the leaves cover the root."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Generic, TypeVar

from reach.errors import InputError
from reach.model.ensemble import Ensemble
from reach.model.system import Range

Cell = Mapping[str, Range]
E = TypeVar("E")


@dataclass(eq=False)
class Node(Generic[E]):
    """A cell, and what was proved of its runs."""

    cell: Cell
    parent: Node[E] | None = None
    evidence: list[E] = field(default_factory=list)
    cut: tuple[str, Fraction] | None = None
    parts: tuple[Node[E], ...] = ()

    def split(self, key: str, at: Fraction) -> tuple[Node[E], ...]:
        span = self.cell.get(key)
        if span is None or not span.lo <= at <= span.hi:
            raise InputError(f"A cell cannot be cut at {key} = {at}.")
        self.cut = key, at
        halves = Range(span.lo, at), Range(at, span.hi)
        self.parts = tuple(Node({**self.cell, key: half}, self) for half in halves)
        return self.parts

    def nodes(self) -> Iterator[Node[E]]:
        """In depth-first order: one with a `cut` is followed by its lower part, then its upper part."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack += reversed(node.parts)

    def leaves(self, runs: Ensemble | None = None) -> Iterator[Node[E]]:
        """All, or those that may hold one of these runs."""
        return (node for node in self.nodes() if not (node.parts or (runs and runs.excludes(node.cell))))

    def lineage(self) -> Iterator[Node[E]]:
        """Itself, then the cells around it."""
        node: Node[E] | None = self
        while node:
            yield node
            node = node.parent

    def inherited(self) -> Iterator[E]:
        return (found for node in self.lineage() for found in node.evidence)
