from reach.errors import InputError as InputError
from reach.simulation.accurate import SimulationError as SimulationError
from synth import certificates as certificates
from synth import cluster as cluster
from synth import report as report
from synth import sbml as sbml
from synth.answers.discovery import Discovery as Discovery
from synth.answers.enclosure import Enclosure as Enclosure
from synth.answers.exploration import Exploration as Exploration
from synth.answers.result import Result as Result
from synth.answers.scored_trace import ScoredTrace as ScoredTrace
from synth.calls.exploration import explore as explore
from synth.calls.monitoring import monitor as monitor
from synth.calls.searches import discover as discover
from synth.calls.searches import solve as solve
from synth.calls.simulation import simulate as simulate
from synth.calls.verification import check as check
from synth.calls.verification import reach as reach
from synth.calls.verification import verify as verify
from synth.formats.examples import example as example
from synth.loading import Problem as Problem
from synth.loading import load as load

__version__: str
