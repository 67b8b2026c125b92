"""The finite stretch of time over which a claim for all time is sampled."""

from collections.abc import Mapping
from fractions import Fraction

from reach.model.events import FOREVER
from reach.model.system import Range
from stlset.claim import Claim


def first_stretch(claim: Claim) -> Fraction:
    from reach.search.invariants import settling_time

    return settling_time(claim.reduced().ensemble, claim.ending_at(Fraction(0)).last_read)


def finite(claim: Claim, parameters: Mapping[str, Range] | None = None) -> Claim:
    """The claim itself, or if it is endless, its first stretch. Free parameters count as in their middle."""
    if not claim.is_endless:
        return claim
    middle = claim.bind({key: span.middle for key, span in (parameters or {}).items()})
    return claim.ending_at(2 * first_stretch(middle) if claim.requirements else Fraction(1))


def finite_whole(claim: Claim) -> Claim:
    """The same, but long enough for the states that no requirement reads to settle too, or to fail."""
    if claim.last_read < FOREVER:
        return claim
    from reach.search.invariants import settling_time

    return claim.ending_at(2 * settling_time(claim.ensemble, first_stretch(claim)))
