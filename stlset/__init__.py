"""Signal Temporal Logic on sampled signals, recorded traces and whole sets of runs."""

from reach.lazy import exports

__all__, __getattr__, __dir__ = exports(
    __name__,
    {
        "stlset.checking": "check",
        "stlset.claim": "Claim",
        "stlset.logic.build": "above all_of always any_of at_least at_most below eventually until within "
        "historically once since",
        "stlset.logic.formula": "Formula",
        "stlset.logic.text": "parse",
        "stlset.outcome": "Outcome Verdict",
        "stlset.proving": "prove",
        "stlset.traces.monitor": "monitor",
        "stlset.traces.sampled": "robustness",
    },
)
