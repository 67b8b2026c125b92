"""Many expressions as one function of rows, whose compile time does not grow with their size.

A row holds one quantity for every run of a batch. A few nodes are compiled as they stand. More become a
tape: a table of instructions, each one array operation on rows, that a small compiled loop works through.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.expression import Expr, name, walk
from reach.expression.floats import evaluator, nearest, values
from reach.expression.network import Output

Rows = Callable[..., Array]
_OPERANDS = ("a", "b", "c")


def on_rows(roots: Sequence[Expr], inputs: Sequence[Expr], inline_up_to: float) -> Rows:
    """The function from the rows of `inputs`, which may be whole subexpressions, to those of `roots`.

    It takes the rows as one or more arrays of (row, run). It also takes `stand_ins`: functions to call in
    place of networks, by their digests.
    """
    given = set(inputs)
    order = walk(roots, stop=given.__contains__)
    nodes = [node for node in order if node not in given]
    is_neural = any(isinstance(node.op, Output) for node in nodes)  # its matrix products must stay whole
    if sum(bool(node.args) for node in nodes) + len(roots) > inline_up_to and not is_neural:
        return _Tape(roots, inputs, nodes).differentiable()
    evaluate, used = evaluator(roots, jnp, given), set(order)

    def inline(*parts: Array, stand_ins: Mapping[str, Any] | None = None) -> Array:
        rows = (row for part in parts for row in jnp.unstack(part))
        env: dict[Any, Any] = {node: row for node, row in zip(inputs, rows, strict=True) if node in used}
        results = evaluate(env | dict(stand_ins or {}))
        like = parts[0]
        full = [jnp.broadcast_to(jnp.asarray(result, like.dtype), like.shape[1:]) for result in results]
        return jnp.stack(full) if full else like[:0]

    return inline


def _kind(node: Expr) -> Expr:
    """The node's operation on placeholders. An integer exponent is part of the operation."""
    if node.op == "pow" and node.args[1].is_integer:
        return name("a") ** node.args[1]
    return _on_placeholders(node.op, len(node.args))


@cache
def _on_placeholders(op: str, arity: int) -> Expr:
    return Expr(op, tuple(map(name, _OPERANDS[:arity])))


def _perform(kind: Expr, *operands: Array) -> Array:
    return values([kind], dict(zip(_OPERANDS, operands, strict=False)), jnp)[0]


def _firsts(parts: Sequence[Array]) -> list[int]:
    return [0, *itertools.accumulate(map(len, parts))]


def _row(table: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(table, index, keepdims=False)


class _Tape:
    """The table has a row for each input, literal and computed node, in that order, then for each root.

    Each loop writes one row a turn, after its switch. That is the form which XLA updates in place.
    """

    def __init__(self, roots: Sequence[Expr], inputs: Sequence[Expr], nodes: list[Expr]) -> None:
        literals = [node for node in nodes if not node.args]
        computed = [node for node in nodes if node.args]
        slot = {node: i for i, node in enumerate([*inputs, *literals, *computed])}
        self.literals = np.array([nearest(node.value) if node.is_number else np.pi for node in literals])
        self.inputs, self.roots = len(inputs), len(roots)
        self.size = len(slot) + len(roots)
        self.arity = max((len(node.args) for node in computed), default=1)
        work = [(_kind(node), slot[node], [slot[a] for a in node.args]) for node in computed]
        work += [(name("a"), len(slot) + i, [slot[root]]) for i, root in enumerate(roots)]
        fixed = range(len(inputs), len(inputs) + len(literals))
        self.kinds: dict[Expr, int] = {}
        self.slopes: dict[tuple[Expr, int], int] = {}
        forward, backward = [], []
        for kind, target, sources in work:
            rows = [target, *(sources * self.arity)[: self.arity]]
            forward.append([self.kinds.setdefault(kind, len(self.kinds)), *rows])
            for i, source in enumerate(sources):
                if source not in fixed:
                    backward.append([self.slopes.setdefault((kind, i), len(self.slopes)), source, *rows])
        self.forward, self.backward = np.array(forward, np.uint32), np.array(backward[::-1], np.uint32)

    def differentiable(self) -> Rows:
        def evaluate(*parts: Array) -> Array:
            return self._table(parts)[-self.roots :]

        function = jax.custom_vjp(evaluate)
        function.defvjp(lambda *parts: (evaluate(*parts), parts), self._pull_back)
        return lambda *parts, stand_ins=None: function(*parts)

    def _operands(self, table: Array, indices: Array) -> list[Array]:
        return [_row(table, indices[i]) for i in range(self.arity)]

    def _table(self, parts: Sequence[Array]) -> Array:
        def perform(kind: Expr, table: Array, code: Array) -> Array:
            return _perform(kind, *self._operands(table, code[2:]))

        def execute(table: Array, code: Array) -> tuple[Array, None]:
            result = lax.switch(code[0], [partial(perform, kind) for kind in self.kinds], table, code)
            return lax.dynamic_update_index_in_dim(table, result, code[1], 0), None

        blank = np.zeros((self.size, 1), parts[0].dtype)
        blank[self.inputs : self.inputs + len(self.literals), 0] = self.literals
        table = jnp.broadcast_to(blank, (self.size, parts[0].shape[1]))
        # Updates in place are plain copies, where XLA would make a concatenation branch on every element.
        for part, first in zip(parts, _firsts(parts), strict=False):
            table = lax.dynamic_update_slice(table, part, (first, 0))
        return lax.scan(execute, table, jnp.asarray(self.forward))[0]

    def _pull_back(self, parts: Sequence[Array], seeds: Array) -> tuple[Array, ...]:
        table = self._table(parts)

        def add_share(kind: Expr, operand: int, table: Array, sums: Array, code: Array) -> Array:
            seed = _row(sums, code[2])
            share = jax.vjp(partial(_perform, kind), *self._operands(table, code[3:]))[1](seed)[operand]
            if kind.op not in ("add", "sub", "neg", "name"):
                share = jnp.where(seed == 0, 0, share)  # a branch that is not taken may be undefined
            return _row(sums, code[1]) + share

        def execute(sums: Array, code: Array) -> tuple[Array, None]:
            branches: list[Any] = [partial(add_share, *slope) for slope in self.slopes]
            total = lax.switch(code[0], branches, table, sums, code)
            return lax.dynamic_update_index_in_dim(sums, total, code[1], 0), None

        sums = lax.dynamic_update_slice(jnp.zeros_like(table), seeds, (self.size - self.roots, 0))
        sums = lax.scan(execute, sums, jnp.asarray(self.backward))[0] if self.slopes else sums
        return tuple(sums[first:stop] for first, stop in itertools.pairwise(_firsts(parts)))
