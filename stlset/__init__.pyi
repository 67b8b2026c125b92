from stlset.checking import check as check
from stlset.claim import Claim as Claim
from stlset.logic.build import above as above
from stlset.logic.build import all_of as all_of
from stlset.logic.build import always as always
from stlset.logic.build import any_of as any_of
from stlset.logic.build import at_least as at_least
from stlset.logic.build import at_most as at_most
from stlset.logic.build import below as below
from stlset.logic.build import eventually as eventually
from stlset.logic.build import historically as historically
from stlset.logic.build import once as once
from stlset.logic.build import since as since
from stlset.logic.build import until as until
from stlset.logic.build import within as within
from stlset.logic.formula import Formula as Formula
from stlset.logic.text import parse as parse
from stlset.outcome import Outcome as Outcome
from stlset.outcome import Verdict as Verdict
from stlset.proving import prove as prove
from stlset.traces.monitor import monitor as monitor
from stlset.traces.sampled import robustness as robustness

__version__: str
