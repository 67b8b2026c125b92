"""Names with a structure, and the one place where they become text.

Lowering needs names that the user did not declare, such as "k as it is in the scenario `weak`". The usual
spelling of that, `weak.k`, may be an id of the model too. So code passes `Symbol`s, and never joins or splits
their spellings.
"""

import itertools
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from synth.problem.sections import Sections, declared, layers

# What a scenario's requirement calls the problem itself, as in `x <= 0.5*base.x`.
BASE = "base"


class Role(Enum):
    """What a symbol is to the user's name. The value is its usual spelling, which stored plans rely on."""

    VALUE = "{}"
    OVERRIDDEN = "{}.overridden"  # the value that an override hides
    SWITCH = "prepare.{}"  # the input that has one value during the preparation, and another after it
    PREPARED = "{}.prepared"  # the uncertain value during the preparation


class Scope(NamedTuple):
    """A scenario, or for None the problem itself."""

    scenario: str | None

    @property
    def prefix(self) -> str:
        return BASE if self.scenario is None else self.scenario


class Symbol(NamedTuple):
    """Without a `scope`, it belongs to whichever scenario uses it."""

    name: str
    role: Role = Role.VALUE
    scope: Scope | None = None


class Names:
    """The spellings of one problem's symbols. No two have the same, and the user's names keep theirs."""

    def __init__(self, problem: Sections) -> None:
        self.known = {title: declared(problem, layer) for title, layer in layers(problem).items()}
        self._symbols = {key: Symbol(key) for known in self.known.values() for key in known}
        self._spellings = {symbol: key for key, symbol in self._symbols.items()}

    def spelling(self, symbol: Symbol) -> str:
        if symbol not in self._spellings:
            usual = symbol.role.value.format(symbol.name)
            usual = f"{symbol.scope.prefix}.{usual}" if symbol.scope else usual
            # No user's name has a '#'.
            options = itertools.chain([usual], (f"{usual}#{i}" for i in itertools.count(2)))
            spelling = next(option for option in options if option not in self._symbols)
            self._spellings[symbol], self._symbols[spelling] = spelling, symbol
        return self._spellings[symbol]

    def symbol(self, spelling: str) -> Symbol:
        return self._symbols.get(spelling) or Symbol(spelling)

    def readings(self, word: str, title: str | None) -> Iterator[Symbol]:
        """All that a word may mean in a requirement of that scenario."""
        if word in self.known[title]:
            yield Symbol(word)
        for dot in (i for i, character in enumerate(word) if character == "."):
            prefix, rest = word[:dot], word[dot + 1 :]
            owners: list[str | None] = [prefix] if prefix in self.known else []
            if prefix == BASE and (title is not None or not owners):
                owners.append(None)
            yield from (Symbol(rest, scope=Scope(owner)) for owner in owners if rest in self.known[owner])
