"""Random problems that combine every kind of override, against a direct reading of the manual.

All rates are constant between multiples of STEP and all values are sums, so the oracle is exact. It holds
each value as a linear form in the uncertain ones. Run this file with FIRST LAST for more seeds.
"""

import copy
import pickle
import random
import re
import sys
import tomllib
from collections import Counter

import pytest

import reach
import synth
from reach.errors import InputError
from reach.simulation import accurate

STEP, HORIZON, PARAMETERS = 0.25, 1, {"p": 3, "q": 5}
CONSTANTS, STATES = "abcd", "xyz"
DOUBLING = reach.Network([reach.Layer([[2.0]], [1.0])])


def random_problem(rng):
    def total(words):
        return " + ".join(f"{rng.choice([1, 2, 3])}*{word}" for word in rng.sample(words, rng.randint(1, 2)))

    def value(words):
        return rng.choice(
            [rng.randint(0, 9), rng.choice([[1, 2], [1, 2], [0, 4]]), total(words), total(words)]
        )

    def steps(words):
        return {"times": [0, 0.25], "values": [total(words), rng.randint(0, 9)]}

    def some(keys, make):
        return {key: make(key) for key in keys if rng.random() < 0.3}

    def before(key):
        return [*PARAMETERS, *CONSTANTS[: CONSTANTS.find(key) + 1 if key in CONSTANTS else 0]]

    def events():
        timings = [
            {"at": [0, 0.5]},
            {"every": 0.75},
            {"at": ["tau"]},
            {"when": "t >= 0.5"},
            {"when": "t >= -9"},
        ]
        made = [
            each | {"set": {rng.choice("xyz"): total([*anything, "x"])}} for each in rng.sample(timings, 2)
        ]
        return [*made, {"at": [0.75], "from": "on", "to": "off"}][: rng.randint(0, 3)]

    def preparation():
        constants = some("abcdp", lambda key: value(before(key)))
        return {"duration": 0.5, "constants": constants, "inputs": some("u", lambda _: steps(fixed))}

    def comparison(titles):
        words = [f"{title}{key}" for title in titles for key in [*STATES, *STATES, "f", "g", "a", "p", "n"]]
        return f"always[1,1] ({total(words)} <= {total(words)} + 0.3)"

    def scenario(other):
        layer = {
            "constants": some("abcdpq", lambda key: value(before(key))),
            "initial": some("xy", lambda key: value([*fixed, key])),
            "inputs": some("u", lambda _: steps(fixed)),
            "disturbances": some("w", lambda _: [0, rng.choice([1, 2])]),
            "spec": some(["low"], lambda _: False)
            | some(["own"], lambda _: comparison(["", "base.", other])),
        }
        layer["constants"] |= some(["tau"], lambda _: "2*tau")
        layer["constants"] |= some(
            sorted({"u", "w"} - {*layer["inputs"], *layer["disturbances"]}), lambda _: 1
        )
        options = {"events": events, "start_mode": lambda: "off", "prepare": preparation}
        return layer | some(list(options)[: 2 + prepared], lambda key: options[key]())

    fixed, prepared = [*CONSTANTS, *PARAMETERS], rng.random() < 0.6
    anything = [*fixed, "u", "f", "g", "z", "n"]
    network = {"network": DOUBLING, "inputs": [total([*fixed, "u", "f", "z"])], "outputs": ["n"]}
    sections = {
        "horizon": HORIZON,
        "start_mode": "on",
        "initial": {"x": value([*fixed, "y"]), "y": value(fixed), "z": value(fixed)},
        "constants": {key: value(before(key)[:-1]) for key in CONSTANTS} | {"tau": 0.25},
        "parameters": {key: [0, 9] for key in PARAMETERS},
        "inputs": {"u": steps(fixed)},
        "disturbances": {"w": [0, 1]},
        "definitions": {"f": total([*fixed, "u"]), "g": total([*fixed, "f"])},
        "dynamics": {"x": f"{total(anything)} + w", "y": total(anything), "z": 0},
        "modes": {"on": {}, "off": {"dynamics": {"y": total(anything)}, "definitions": {"g": total(fixed)}}},
        "events": events(),
        "neural": {"net": network | some(["every"], lambda _: 0.75)},
        "spec": {"low": comparison([""]), "pair": comparison(["", "A.", "B."])},
        "scenarios": {"A": scenario("B."), "B": scenario("A.")},
    }
    return sections | ({"prepare": preparation()} if prepared else {})


def form(entry, read, label=None):
    """A sum as the weight of each uncertain value, and of 1."""
    if isinstance(entry, list):
        return Counter({(*label, *entry): 1})
    result = Counter()
    for term in str(entry).split(" + "):
        weight, _, word = term.partition("*")
        result.update({key: float(weight) * n for key, n in (read(word) if word else {1: 1}).items()})
    return result


class Oracle:
    """The runs of one scenario. `read` gives any name's value at the horizon."""

    def __init__(self, problem, title):
        self.problem, self.layer = problem, problem["scenarios"].get(title, {})
        self.network, self.mode = problem["neural"]["net"], (problem | self.layer)["start_mode"]
        layers = [part["prepare"] for part in (problem, self.layer) if "prepare" in part]
        self.prepare = {k: v for part in layers for s in ("constants", "inputs") for k, v in part[s].items()}
        self.time = self.begin = -0.5 if layers else 0
        self.state = {key: self.start(key) for key in STATES} | {"n": Counter()}
        while True:
            self.jump()
            if self.time == HORIZON:
                break
            dynamics = problem["dynamics"] | problem["modes"][self.mode].get("dynamics", {})
            rates = {key: form(str(dynamics[key]).replace("+ w", "+ 1*w"), self.read) for key in STATES}
            for key, rate in rates.items():
                self.state[key].update({k: STEP * n for k, n in rate.items()})
            self.time += STEP

    def start(self, key, overridden=True):
        def read(word):
            return self.start(word, word != key) if word in STATES else self.read(word)

        own = self.layer.get("initial", {}) if overridden else {}
        return form((self.problem["initial"] | own)[key], read, ("start", key))

    def jump(self):
        if "every" in self.network and (self.time == self.begin or self.time % 0.75 == 0):
            self.state["n"] = self.output()
        for event in (self.problem | self.layer)["events"]:
            times = [self.read(time)[1] if time == "tau" else time for time in event.get("at", ())]
            times += [0, 0.75] * ("every" in event)
            times += [max(self.begin, float(event["when"][5:]))] if "when" in event else []
            if self.time in times:
                self.state |= {key: form(text, self.read) for key, text in event.get("set", {}).items()}
                self.mode = event.get("to", self.mode)

    def output(self):
        return form("2*input + 1", lambda _: form(self.network["inputs"][0], self.read))

    def constant(self, key, read):
        """In this scenario, where `read` gives the other names."""

        def original(key):
            entry = PARAMETERS.get(key) or self.problem["constants"][key]
            return form(entry, read, ("constant", key))

        if key not in self.layer.get("constants", {}):
            return original(key)
        hidden = {key, *PARAMETERS.keys() & self.layer["constants"]}
        entry = self.layer["constants"][key]
        return form(entry, lambda k: original(k) if k in hidden else read(k), ("constant", key))

    def later(self, key):
        return self.constant(key, self.later)

    def during(self, key):
        def read(word):
            if word in PARAMETERS:
                return self.later(word)
            return self.constant(key, self.during) if word == key else self.during(word)

        if key in self.prepare:
            return form(self.prepare[key], read, ("prepared", key))
        return self.constant(key, self.during)

    def read(self, key):
        definitions = self.problem["definitions"] | self.problem["modes"][self.mode].get("definitions", {})
        preparing = self.time < 0
        if key in definitions:
            return form(definitions[key], self.read)
        if key == "n" and "every" not in self.network:
            return self.output()
        if key in (*STATES, "n"):
            return self.state[key]
        if key == "u" and preparing and key in self.prepare:
            return form(self.prepare[key]["values"][self.time - self.begin >= 0.25], self.read)
        if key == "u" and key not in self.layer.get("constants", {}):
            signal = (self.problem["inputs"] | self.layer.get("inputs", {}))[key]
            return form(signal["values"][self.time >= 0.25], self.read)
        if key == "w" and key not in self.layer.get("constants", {}):
            span = (self.problem["disturbances"] | self.layer.get("disturbances", {}))[key]
            return form(span, None, ("disturbance", self.time))
        return self.during(key) if preparing else self.later(key)


def margins(sections):
    """Each requirement's margin on the central run and on the worst, by scenario and name."""
    runs = {title: Oracle(sections, title) for title in (None, "A", "B")}
    found = {}
    for title in runs:
        inherited = {key: text for key, text in sections["spec"].items() if not re.search("[AB]", text)}
        spec = inherited | sections["scenarios"][title]["spec"] if title else sections["spec"]

        def read(word, title=title):
            owner, _, key = word.rpartition(".")
            return runs[{"": title, "base": None}.get(owner, owner)].read(key)

        for key, text in spec.items():
            if text:
                small, margin = (form(side, read) for side in text[13:-1].split(" <= "))
                margin.subtract(small)
                ends = [(n, n) if k == 1 else (n * k[-2], n * k[-1]) for k, n in margin.items()]
                found[title, key] = sum(map(sum, ends)) / 2, sum(map(min, ends))
    return found


def on_a_system(sections, rng):
    """The model as a System with other values, some of which the problem overrides."""
    rest, parts = copy.deepcopy(sections), {}
    for section in "definitions", "dynamics":
        parts[section] = {key: rest[section].pop(key) for key in sections[section]}
    if rng.random() < 0.5:
        rest["definitions"]["f"], parts["definitions"]["f"] = parts["definitions"]["f"], "77*a"
    if rng.random() < 0.5:
        parts["modes"] = {"on": {}, "off": {"dynamics": rest["modes"]["off"].pop("dynamics")}}
        parts["start_mode"] = rng.choice(["on", "off"])
    parts["inputs"], parts["disturbances"] = {"u": reach.Steps([0], [77]), "a": reach.Steps([0], [77])}, {}
    return synth.Problem(**rest | {"dynamics": reach.System(**parts)})


def changed_back(sections, rng):
    """A problem with some other entries, which `changed` puts right."""
    other, changes = copy.deepcopy(sections), {}
    paths = [(s, k) for s in ("constants", "initial", "definitions") for k in sections[s] if k != "tau"]
    paths += [
        ("scenarios", t, "constants", k) for t, s in sections["scenarios"].items() for k in s["constants"]
    ]
    paths += [("prepare", "constants", key) for key in sections.get("prepare", {}).get("constants", ())]
    for *route, key in rng.sample([*paths, ("modes", "off", "definitions", "g")], 6):
        table, change = other, changes
        for step in route:
            table, change = table[step], change.setdefault(step, {})
        change[key], table[key] = table[key], 77
    return synth.Problem(**other).changed(**changes)


def spellings(sections, rng):
    yield "plain", (problem := synth.Problem(**sections))
    yield "file", synth.Problem(**tomllib.loads(problem.to_toml()))
    yield "pickled", pickle.loads(pickle.dumps(problem))
    yield "system", (problem := on_a_system(sections, rng))
    yield "system's document", synth.Problem(**problem.document)
    yield "changed", changed_back(sections, rng)


def compare(seed, proofs):
    """False if the problem is refused for a start that doubles a range."""
    sections = random_problem(rng := random.Random(seed))
    try:
        synth.Problem(**sections)
    except InputError as error:
        assert re.search("initial.*circle", str(error)), seed
        return False
    expected = margins(sections)
    for spelling, problem in spellings(sections, rng):
        assert {(c.scenario, key) for c in problem.claims for key in c.requirements} == expected.keys()
        for claim in filter(lambda claim: claim.requirements, problem.claims):
            columns = {key: formula.expressions()[-1] for key, formula in claim.requirements.items()}
            run = accurate.simulate(claim.ensemble.bind(PARAMETERS), [1], None, columns)
            for key in columns:
                assert run[key][0] == pytest.approx(expected[claim.scenario, key][0]), (seed, spelling, key)
    if proofs:
        result = synth.verify(problem, PARAMETERS, time_limit=20)
        worst = {f"{title}.{key}" if title else key: pair[1] for (title, key), pair in expected.items()}
        for label, (low, high) in result.requirements.items():
            assert low - 1e-9 <= worst[label] <= high + 1e-9, (seed, label)
        assert result.verdict == ("proved" if min(worst.values()) > 0 else "refuted"), seed
    return True


def test_every_spelling_of_a_problem_has_the_runs_that_the_manual_gives_it():
    assert sum(compare(seed, proofs=seed < 3) for seed in range(10)) > 7


@pytest.mark.parametrize("seed", [120, 127], ids=["an input after a switch", "a parameter in a preparation"])
def test_rare_combinations(seed):
    assert compare(seed, proofs=True)


if __name__ == "__main__":
    print(sum(compare(seed, proofs=seed % 4 == 0) for seed in range(*map(int, sys.argv[1:]))), "compared")
