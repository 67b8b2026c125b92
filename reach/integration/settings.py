"""The choices that go into one enclosure. None of them can make it wrong."""

from dataclasses import dataclass
from typing import Literal

from reach.core.monomials import MAX_DEGREE
from reach.errors import InputError


@dataclass(frozen=True)
class Settings:
    """`segments` and `rough_segments` are the fewest steps over the whole time, the second while a
    disturbance or a kink acts. `tolerance` is a step's relative error (for a box, its relative movement).
    With `clocks`, each run keeps its own time (`clocks.py`). With `parts`, a set that is lost is cut on
    its way (`parts.py`). A `lasting` box takes no steps, and holds the runs at all times (`reach/trapping`).
    Work is counted from the size and number of steps, in units of roughly a second.
    """

    method: Literal["taylor", "implicit", "linear", "box", "adjoint"] = "taylor"
    degree: int = 1
    order: int = 7
    tolerance: float = 1e-9
    segments: int = 24
    rough_segments: int = 256
    max_work: float = 20.0
    max_steps: int = 10**7
    clocks: bool = False
    parts: bool = False
    lasting: bool = False

    def __post_init__(self) -> None:
        counts = [(self.degree, 1, MAX_DEGREE), (self.order, 2, 30)]
        counts += [(self.segments, 1, 10**8), (self.rough_segments, 1, 10**8), (self.max_steps, 1, 10**8)]
        known = self.method in ("taylor", "implicit", "linear", "box", "adjoint")
        known = known and isinstance(self.tolerance, float) and 0 < self.tolerance < 1
        has_sets = self.method in ("taylor", "implicit", "linear")
        known = known and all(
            flag is False or (flag is True and has_sets) for flag in (self.clocks, self.parts)
        )
        known = known and (self.lasting is False or (self.lasting is True and self.method == "box"))
        if not (known and all(type(n) is int and least <= n <= most for n, least, most in counts)):
            raise InputError(f"These are not valid settings: {self}.")

    def share_spent(self, work: float, steps: int, done: float, forced: int) -> float:
        """Of what is allowed, when this share of the time is `done`. Jumps have `forced` so many steps."""
        # Starting again would cost more than a few times the steps, if those will do.
        return max(work / self.max_work, steps / (self.max_steps * (4 if done > 1 / 3 else 1) + forced))
