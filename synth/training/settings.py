"""The options of the trainer, and the two papers' choices."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Loss = Literal["softmin", "slackrelu", "leakyrelu", "relu", "robustness", "adaptive"]


@dataclass(frozen=True)
class Settings:
    """What is fixed when a trainer is compiled. The papers' symbols are in brackets."""

    loss: Loss = "softmin"
    alpha: float = 0.05  # SlackReLU's share of worst runs, and LeakyReLU's slope
    beta: float = 1.0  # the weight of the barrier in the adaptive loss
    optimizer: Literal["adam", "adabelief"] = "adam"
    decay: tuple[float, float] = (0.8, 0.95)  # of the optimizer's two running means
    clip: float | None = 1e-3  # the greatest norm of a candidate's gradient
    scale: Literal["unit", "log", "linear"] = "unit"  # the coordinates of `ParameterSpace`
    runs: int = 8  # that each candidate meets in an epoch [N]
    adversaries: bool = True  # runs persist and descend their margin, instead of being drawn afresh
    boundary: float = 0.75  # the share of drawn runs that lie on the boundary
    replayed: int = 0  # further runs from the candidate's buffer of counterexamples [M]
    capacity: int = 1024  # of that buffer
    residual: tuple[int, ...] = ()  # the hidden layers of the residual network, if there is one
    penalty: float = 0.1  # on that network's squared weights [lambda]
    converged: float = 0.0  # a candidate stops once an epoch changes its margin by less than this [epsilon]
    block: int = 16  # candidates in one call of the compiled program


class Schedule(NamedTuple):
    """One stretch of training. Each pair is a first and a last value, with geometric steps between.

    `temperature` is the softmin's, relative to the margin. With a cost, `barrier_weight` is roughly the share
    of it that is given up to keep the margin positive.
    """

    epochs: int
    rate: tuple[float, float]
    temperature: tuple[float, float] = (0.1, 0.1)
    barrier_weight: tuple[float, float] = (0.1, 0.1)


DEFAULT = Settings()
SYNTHESIS_PAPER = Settings(
    loss="slackrelu",
    optimizer="adabelief",
    decay=(0.9, 0.999),
    clip=None,
    scale="log",
    runs=32,
    adversaries=False,
    boundary=0.5,
    replayed=32,
    residual=(64, 64),
    block=4,
)
NETWORK_PAPER = Settings(
    loss="adaptive", decay=(0.9, 0.999), clip=1.0, scale="linear", runs=1, adversaries=False, converged=1e-5
)
