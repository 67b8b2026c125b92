"""Conservation laws: sums of states, with positive weights, whose derivatives cancel exactly."""

from collections.abc import Hashable, Mapping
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
