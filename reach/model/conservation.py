"""Conservation laws: sums of states, with positive weights, whose derivatives cancel, wholly or in part."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from fractions import Fraction

from reach.model.linear import Form

_MOST_ROWS = 200
Row = dict[Hashable, Fraction]


def laws(rates: Mapping[str, Form]) -> list[Row]:
    """Weights for some such sums, by Farkas's elimination of one term of the rates at a time."""
    rows: list[tuple[Row, Row]] = [
        ({key: Fraction(1)}, {term: value.value for term, value in form.items() if value.value})
        for key, form in rates.items()
        if all(value.is_number for value in form.values())
    ]
    for term in dict.fromkeys(term for _, rate in rows for term in rate):
        gains, losses = ([row for row in rows if sign * row[1].get(term, 0) > 0] for sign in (1, -1))
        rows = [row for row in rows if term not in row[1]]
        for gain in gains[:_MOST_ROWS]:
            for loss in losses[: _MOST_ROWS // len(gains) + 1]:
                share = -gain[1][term] / loss[1][term]
                weights = _plus(gain[0], loss[0], share)
                if len(rows) < _MOST_ROWS + len(rates) and not any(
                    old.keys() <= weights.keys() for old, _ in rows
                ):
                    rows.append((weights, _plus(gain[1], loss[1], share)))
    return [weights for weights, _ in rows if len(weights) > 1]


def _plus(first: Row, second: Row, share: Fraction) -> Row:
    total = first | {key: first.get(key, 0) + share * value for key, value in second.items()}
    return {key: value for key, value in total.items() if value}


def covering_sum(
    state: str, rates: Mapping[str, Form], is_harmless: Callable[[Hashable, bool], bool]
) -> Row | None:
    """Positive weights, 1 or more for `state`, for which each term of the sum's rate is harmless.

    `is_harmless(term, gained)` is asked of a term with a positive weight, or else a negative one. A harmful
    term is cancelled by the state that leaves the fewest.
    """
    rows = {
        key: {term: value.value for term, value in form.items() if value.value}
        for key, form in rates.items()
        if all(value.is_number for value in form.values())
    }
    if state not in rows:
        return None

    users = defaultdict(list)
    for key, row in rows.items():
        for term, value in row.items():
            users[term, value > 0].append(key)

    def harmful(rate: Row) -> list[Hashable]:
        return [term for term, value in rate.items() if not is_harmless(term, value > 0)]

    def search(rounded: Callable[[Fraction], Fraction | int]) -> Row | None:
        weights: Row = {state: Fraction(1)}
        rate = rows[state]
        for _ in range(4 * len(rows)):
            if not (terms := harmful(rate)):
                return weights
            term = min(terms, key=lambda each: len(users[each, rate[each] < 0]))  # forced choices come first
            takers = users[term, rate[term] < 0]
            if not takers:
                break
            shares = {key: Fraction(rounded(-rate[term] / rows[key][term])) for key in takers}
            options = {key: _plus(rate, rows[key], share) for key, share in shares.items()}
            key = min(takers, key=lambda option: len(harmful(options[option])) if len(takers) > 1 else 0)
            weights, rate = _plus(weights, {key: Fraction(1)}, shares[key]), options[key]
        return None

    # Around a cycle of reactions, exact shares only approach the whole numbers that count a moiety.
    return search(math.ceil) or search(Fraction)
