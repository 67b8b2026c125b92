from reach.arithmetic.interval import Interval as Interval
from reach.errors import InputError as InputError
from reach.expression.network import Layer as Layer
from reach.expression.network import Network as Network
from reach.frontends import flatten as flatten
from reach.frontends import from_jax as from_jax
from reach.frontends import named as named
from reach.frontends import trace as trace
from reach.model.ensemble import Ensemble as Ensemble
from reach.model.ensemble import Run as Run
from reach.model.events import Event as Event
from reach.model.modes import Mode as Mode
from reach.model.state_space import from_matrices as from_matrices
from reach.model.system import Steps as Steps
from reach.model.system import System as System
from reach.pipe import Flowpipe as Flowpipe
from reach.search.enclose import flowpipe as flowpipe
from reach.sets.taylor_model import TaylorModel as TaylorModel
from reach.sets.zonotope import Zonotope as Zonotope

__version__: str
