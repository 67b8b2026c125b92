"""Random SBML models under random problems, against an interpreter of the manual's rules.

The interpreter shares nothing with the reader. It takes one scenario at a time, looks each name up when it
is needed, and so assumes nothing about what is constant.
"""

import math
import random
import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import synth
from reach.errors import InputError

libsbml = pytest.importorskip("libsbml")

STEP, HORIZON, SOON = 1 / 32, 3, 1e-9  # all stated times are multiples of 1/4
TIMES = [0, 0.375, 0.875, 1.375, 1.875, 2.375, 2.875]
SPECIES = {"A": "V", "B": "W", "F": "V"}
VALUES = ["k", "k", "j", "T", "c", "r", "s", "u", "V", "W", "F", "R1.k", "f"]


def random_model(rng):
    pick = rng.choice
    model = SimpleNamespace(rules={}, rates={"x": pick(["u + r/4 - x", "c - s*x/4", "0.7 + A/4"])}, events=[])
    model.starts = {"k": "0.7", "j": pick(["1.3", "2*k"]), "T": "1", "f": "1.5", "R1.k": "0.4", "n": "0"}
    model.starts |= {"V": pick(["2", "2", "1 + k"]), "W": "0.5", "u": pick(["0.3", "0.3", "k", "c"])}
    model.starts |= {
        "x": pick(["0.2", "0.2", "k", "c/4", "u"]),
        "c": pick(["0.9", "0.9", "2*k", "A + B", "j"]),
    }
    model.starts |= {"A": pick(["1.1", "1.1", "j"]), "B": "0.6", "F": "0.8", "y": pick(["0", "0", "r", "s"])}
    model.rules = {"r": pick(["2*k", "k + j", "1 + sin(t)/2", "x/2 + k", "u + 1", "A"])}
    model.rules["s"] = pick(["r/2", "j/2", "r/2 + c", "1 + t/8", "F"])
    model.rates["y"] = pick(["c + s + F", "R2 + u", "n + r", "rateOf(x) + n", "rateOf(r) + u"])
    model.amounts = {key for key in SPECIES if rng.random() < 0.25}  # have only substance units
    model.given_as_amounts = {key for key in SPECIES if rng.random() < 0.3}
    model.converted = pick(["", "A", "B"])
    model.reactions = {
        "R1": (pick(["V*R1.k*A", "R1.k*A*u"]), {"A": -1, "B": pick([2, "m"])}),
        "R2": (pick(["k*F", "V*s*F/4", "r/2"]), {"F": -1, "A": 1}),
        "R3": ("W*j*B/2", {"B": -1}),
    }
    if model.reactions["R1"][1]["B"] == "m":
        pick([model.starts, model.rules])["m"] = pick(["2*k", "1 + u"])
    if size := pick([None, None, None, "2 + sin(t)/2", "1 + j", "1.5 + u", "rate"]):
        model.rates |= {"V": "0.2"} if size == "rate" else {}
        model.rules |= {} if size == "rate" else {"V": size}
    if rng.random() < 0.15:
        model.rates["F"] = "0.1"
    timed = ["t >= 1", "t > 1", "t >= T", "t > 2*T", "t >= 2", "t > 0", "t >= 0.5 and t < 1.5", "t >= T + 1"]
    others = [
        "x > 0.83",
        "sin(3*t) > 0.4",
        "r > 1.47",
        "k > 0.61",
        "t >= 1 and x < 1.9",
        "u > 0.57",
        "c > 1.13",
    ]
    targets = ["u", "u", "u", "n", "x", "A", "F", *["V"] * ("V" not in model.rules)]
    has_guards, is_ranked = rng.random() < 0.35, rng.random() < 0.3
    for rank in rng.sample(range(5), pick([0, 1, 1, 2, 2, 3])):
        when = pick(timed + others * 2 * has_guards)
        values = {"u": ["1.2", "0.1", "j", "r", "t/2"], "n": ["n + 1", "s", "x"], "V": ["V/2", "3"]}
        model.events.append(
            {
                "when": when,
                "set": {
                    k: pick(values.get(k, [f"{k} + 0.5", "c", "r"]))
                    for k in rng.sample(targets, pick([1, 1, 2]))
                },
                "priority": rank if is_ranked else None,
                "delay": pick([0] * 5 + [0.5]) if when in timed[:6] else 0,
                **{
                    flag: rng.random() < 0.6 for flag in ("persistent", "already_true", "values_from_trigger")
                },
            }
        )
    for key in model.rules:
        model.starts.pop(key, None)
    return model


def as_sbml(model):
    def formula(text):
        return libsbml.parseL3Formula(re.sub(r"\bt\b", "time", text).replace(" and ", " && "))

    document = libsbml.SBMLDocument(3, 2)
    sbml = document.createModel()
    for key in sorted({*model.starts, *model.rules} - {"R1.k"}):
        if key == "m":
            item, give = SimpleNamespace(setId=str, setConstant=str), None  # its reaction declares it
        elif key in SPECIES:
            item = sbml.createSpecies()
            item.setCompartment(SPECIES[key]), item.setBoundaryCondition(key == "F")
            item.setHasOnlySubstanceUnits(key in model.amounts)
            item.setConversionFactor("f" * (key == model.converted))
            give = item.setInitialAmount if key in model.given_as_amounts else item.setInitialConcentration
        else:
            item = sbml.createCompartment() if key in SPECIES.values() else sbml.createParameter()
            give = item.setSize if key in SPECIES.values() else item.setValue
        item.setId(key), item.setConstant(False)
        if key in model.starts and read(model.starts[key]):
            assignment = sbml.createInitialAssignment()
            assignment.setSymbol(key), assignment.setMath(formula(model.starts[key]))
        elif key in model.starts:
            give(float(model.starts[key]))
    for table, create in (model.rules, sbml.createAssignmentRule), (model.rates, sbml.createRateRule):
        for key, text in table.items():
            rule = create()
            rule.setVariable(key), rule.setMath(formula(text))
    for key, (rate, counts) in model.reactions.items():
        reaction = sbml.createReaction()
        reaction.setId(key), reaction.setReversible(False)
        for species, count in counts.items():
            part = reaction.createReactant() if count == -1 else reaction.createProduct()
            part.setSpecies(species), part.setConstant(False)
            part.setId("m") if count == "m" else part.setStoichiometry(abs(count))
        law = reaction.createKineticLaw()
        law.setMath(formula(rate.replace("R1.k", "k")))
        if key == "R1":
            local = law.createLocalParameter()
            local.setId("k"), local.setValue(float(model.starts["R1.k"]))
    for fields in model.events:
        event = sbml.createEvent()
        event.setUseValuesFromTriggerTime(fields["values_from_trigger"])
        trigger = event.createTrigger()
        trigger.setMath(formula(fields["when"]))
        trigger.setPersistent(fields["persistent"]), trigger.setInitialValue(fields["already_true"])
        if fields["priority"] is not None:
            event.createPriority().setMath(formula(str(fields["priority"])))
        if fields["delay"]:
            event.createDelay().setMath(formula(str(fields["delay"])))
        for key, text in fields["set"].items():
            assignment = event.createEventAssignment()
            assignment.setVariable(key), assignment.setMath(formula(text))
    return libsbml.writeSBMLToString(document)


def random_problem(rng):
    pick, own = rng.choice, {}

    def event():
        timings = [{"at": [1]}, {"at": [0, 2]}, {"at": ["T"]}, {"every": 1}]
        guards = ["t >= 1", "x > 0.71", "u > 0.57", "x + 0.37 > u", "n + 0.21 > u/2"]
        timing = pick(timings + [{"when": guard} for guard in guards])
        flags = pick([{}] * 6 + [{"priority": 2.5}, {"persistent": True}, {"values_from_trigger": True}])
        key = pick(["x", "y", "y", "k", "j", "u", "V", "c", "T", "B"])
        return timing | flags | {"set": {key: pick([f"{key} + 0.5", f"{key} + 0.5", "1.25", "u + r"])}}

    def override(layer, sections):
        section, key = pick(sections), pick(VALUES)
        if any(key in layer.get(other, {}) for other in sections if other not in ("events", "prepare")):
            return
        if section == "events":
            layer.setdefault(section, []).append(event())
        elif section == "prepare":
            prepare = layer.setdefault(section, {"duration": 1})
            for _ in range(pick([0, 1, 1, 2])):
                override(prepare, ["constants", "constants", "inputs"])
        elif section == "modes":
            changed = pick([{"definitions": {key: pick(["1.75", "1 + x/4"])}}, {"dynamics": {key: "0.25"}}])
            if "modes" not in layer:
                layer |= {"start_mode": pick(["a", "b"]), "modes": {"a": {}, "b": changed}}
                layer.setdefault("events", []).append(pick([{"at": [1]}, {"when": "x > 0.71"}]) | {"to": "b"})
        else:
            values = {
                "constants": ["1.5", "0.5", f"2*{key}", [1, 2], "k + 0.8"],
                "parameters": [[1, 2]],
                "disturbances": [[1, 2]],
                "initial": ["1.5", [1, 2], "k + 0.8"],
                "inputs": [{"times": [0, 0.5 if "duration" in layer else 1], "values": ["0.5", "1.75"]}],
                "definitions": ["1.5", "1 + cos(t)/2", "1 + x/4", "k + 0.8", "1 + u"],
                "dynamics": ["0.25", "x/8"],
            }
            if section in ("initial", "dynamics"):
                key = pick([key, key, "x", "A", "u"])
            layer.setdefault(section, {})[key] = pick(values[section])

    shared = ["constants", "constants", "inputs", "disturbances", "initial", "events", "prepare", "prepare"]
    for _ in range(pick([1, 2, 2, 3, 4])):
        override(own, [*shared, "parameters", "definitions", "definitions", "dynamics", "modes"])
    if rng.random() < 0.5:
        own["scenarios"] = {"other": {}}
        for _ in range(pick([1, 2])):
            override(own["scenarios"]["other"], shared)
    return own


@cache
def read(text):
    return frozenset(re.findall(r"[A-Za-z][\w.]*", text)) - {"sin", "cos", "and", "rateOf"}


@cache
def compiled(text):
    text = re.sub(r"rateOf\((\w)\)", r"rate.\1", text)
    return eval("lambda of: " + re.sub(r"(?!sin|cos|and)\b[A-Za-z][\w.]*", r"of('\g<0>')", text), vars(math))


def replacing(text, key, old):
    return re.sub(rf"(?<![\w.]){re.escape(key)}(?![\w.])", f"({old})", text)


def middle(value):
    return str(sum(value) / 2) if isinstance(value, list) else value


class Interpreter:
    """One scenario. `once` has the starts and constants, `rules` hold always, and `steps` are signals."""

    def __init__(self, model, own, scenario):
        self.model, self.rules, self.rates = model, dict(model.rules), dict(model.rates)
        self.once, self.steps, self.modes = dict(model.starts), {}, own.get("modes", {"": {}})
        self.mode, self.parameters = own.get("start_mode", ""), own.get("parameters", {})
        self.replaced = set()
        for key in model.reactions:
            self.rules[key] = model.reactions[key][0]
        for key, size in SPECIES.items():
            if not read(self.once[key]) and (key in model.amounts) != (key in model.given_as_amounts):
                self.once[key] += f"*{size}" if key in model.amounts else f"/{size}"
        self.own_events = (own | scenario).get("events", [])
        self.driven = {key for part in (own, *self.modes.values()) for key in part.get("dynamics", {})}
        self.moved = self.driven | {key for event in self.own_events for key in event.get("set", {})}
        for key in self.moved & self.rules.keys():
            self.once[key] = self.rules.pop(key)
        self.lay(own), self.lay(scenario)
        self.rates |= own.get("dynamics", {})
        self.events = [
            e | {"set": {k: v for k, v in e["set"].items() if k not in self.replaced}} for e in model.events
        ]
        self.events += [e | {"at": range(HORIZON)} if "every" in e else e for e in self.own_events]
        self.assigned = {key for event in self.events for key in event.get("set", {})}
        self.flowing = sorted(({"A", "B", *self.rates} | self.driven) - self.replaced)
        self.by_mode = {key for mode in self.modes.values() for key in mode.get("definitions", {})}
        self.states = {*self.flowing, *self.assigned, *self.by_mode}
        self.held = [  # as amounts
            key
            for key, size in SPECIES.items()
            if key not in {*model.amounts, *self.rates, *self.replaced}
            and self.sources(size) & {"t", *self.states}
        ]
        self.states |= set(self.held)
        self.before, self.begin = {}, 0
        for prepare in filter(None, [own.get("prepare"), scenario.get("prepare")]):
            self.begin = -prepare["duration"]
            self.before |= {key: middle(value) for key, value in prepare.get("constants", {}).items()}
            self.before |= prepare.get("inputs", {})

    def lay(self, layer):
        for section in "parameters", "constants", "initial", "definitions", "inputs", "disturbances":
            for key, value in layer.get(section, {}).items():
                old = self.rules.pop(key, None) or self.once.get(key)
                self.steps.pop(key, None)
                if section in ("inputs", "disturbances"):
                    self.steps[key] = (
                        value if section == "inputs" else {"times": [0], "values": [middle(value)]}
                    )
                else:
                    text = replacing(middle(value), key, old)
                    if section == "constants" and layer.get("parameters") is None:
                        for parameter in self.parameters.keys() & layer[section].keys():
                            text = replacing(text, parameter, 1.5)
                    (self.rules if section == "definitions" else self.once)[key] = text
                self.replaced |= set() if section == "initial" else {key}

    def sources(self, text):
        found = set(read(text))
        for key in read(text) - self.states:
            found |= self.sources(self.rules.get(key, "0"))
        return found

    def constant_sources(self, text):
        """Also through constants that no state's start enters."""
        found = self.sources(text)
        for key in (found & self.once.keys()) - self.states - self.rules.keys() - self.steps.keys():
            inner = self.constant_sources(self.once[key])
            found |= set() if inner & self.states else inner - {"t"}
        return found

    def lookup(self, t, now, values):
        """The value of a name. `now` picks the levels of steps. Without `values`, it is that of the start."""
        rules = self.rules | self.modes[self.mode].get("definitions", {})

        def level(signal, time):
            return signal["values"][sum(start <= time for start in signal["times"]) - 1]

        def unprepared(key):
            if key in self.steps:
                return float(level(self.steps[key], max(now, 0)))
            if key in rules:
                return compiled(rules[key])(of)
            if values is None:
                return compiled(self.once[key])(of)
            if key in values:
                return values[key] / of(SPECIES[key]) if key in self.held else values[key]
            return compiled(self.once[key])(self.starts[now < 0 and now])

        def of(key):
            if key == "t":
                return t
            if key == "rate.x":
                return compiled(self.model.rates["x"])(of)
            if key == "rate.r":
                return self.rate_of("r", t, now, values)
            if now >= 0 or key not in self.before:
                return unprepared(key)
            if isinstance(self.before[key], dict):
                return float(level(self.before[key], now - self.begin))
            plain = {key, *self.parameters}
            return compiled(self.before[key])(
                lambda other: unprepared(other) if other in plain else of(other)
            )

        return of

    def rate_of(self, key, t, now, values):
        slopes = dict(zip(self.flowing, self.slopes(t, now, values, skipped="y"), strict=True))
        ends = [
            self.lookup(t + h, now, {k: v + h * slopes.get(k, 0) for k, v in values.items()})(key)
            for h in (-1e-5, 1e-5)
        ]
        return (ends[1] - ends[0]) / 2e-5

    def slopes(self, t, now, values, skipped=None):
        of, model = self.lookup(t, now, values), self.model
        rates = self.rates | self.modes[self.mode].get("dynamics", {})
        for key in self.flowing:
            if key in rates or key not in ("A", "B"):
                yield 0 if key == skipped else compiled(rates.get(key, "0"))(of)
                continue
            flow = sum(
                compiled(str(counts.get(key, 0)))(of) * of(title)
                for title, (_, counts) in model.reactions.items()
            )
            flow *= of("f") if key == model.converted else 1
            yield flow if key in self.held or key in model.amounts else flow / of(SPECIES[key])

    def advanced(self, t, length, values):
        def moved(slopes, share):
            return values | {
                k: values[k] + share * length * s for k, s in zip(self.flowing, slopes, strict=True)
            }

        stages = [np.fromiter(self.slopes(t, self.now, values), float)]
        for share in 0.5, 0.5, 1:
            stages.append(
                np.fromiter(self.slopes(t + share * length, self.now, moved(stages[-1], share)), float)
            )
        return moved(np.dot([1, 2, 2, 1], stages), 1 / 6)

    def truths(self, t, values):
        of, later = self.lookup(t, self.now, values), self.lookup(t, 0, values)

        def holds(event, waits):
            if "at" in event:
                return any(0 <= t - compiled(str(at))(later) < 2 * SOON for at in event["at"])
            return event["already_true"] if waits and self.now < 0 else compiled(event["when"])(of)

        return list(map(holds, self.events, self.waiting))

    def waits(self, event):
        sources = self.constant_sources(event["when"])
        return not sources & self.states and ("t" in sources or not sources & {*self.steps, *self.before})

    def jump(self, t, values):
        """All the events of an instant."""

        def computed(event):
            of = self.lookup(t, self.now, values)
            return {key: compiled(text)(of) for key, text in event.get("set", {}).items()}

        for _ in range(50):
            truths = self.truths(t + SOON, values)
            for i, (event, was, holds) in enumerate(zip(self.events, self.were, truths, strict=True)):
                if holds and not was:
                    self.due[i] = (
                        t + event.get("delay", 0),
                        event.get("values_from_trigger") and computed(event),
                    )
                elif not holds and not event.get("persistent"):
                    self.due.pop(i, None)
            self.were = truths
            if not (ready := [i for i, (time, _) in self.due.items() if time <= t]):
                return
            ranks = [-1 if event.get("priority") is None else event["priority"] for event in self.events]
            first = min(ready, key=lambda i: (-ranks[i], i))
            new = self.due.pop(first)[1] or computed(self.events[first])
            old = self.lookup(t, self.now, dict(values))
            values |= {
                key: value * old(SPECIES[key]) if key in self.held else value for key, value in new.items()
            }
            if "F" in self.model.rates and "F" not in self.model.amounts:
                values["F"] *= old("V") / self.lookup(t, self.now, values)("V")
            self.mode = self.events[first].get("to", self.mode)
        raise OverflowError("The jumps accumulate.")

    def run(self, columns):
        self.starts = {now: self.lookup(0, now, None) for now in np.arange(self.begin, STEP, STEP)}
        start = self.starts[self.begin]
        kept = {*self.flowing, *self.held, *self.moved}
        values = {key: start(key) * (start(SPECIES[key]) if key in self.held else 1) for key in kept}
        # A constant that is computed from a state keeps what it was at the start.
        for key in self.once.keys() - kept - self.replaced - self.rules.keys():
            if self.starts_in(self.once[key]):
                values[key] = start(key)
        self.waiting = [i < len(self.model.events) and self.waits(e) for i, e in enumerate(self.events)]
        self.were, self.due, rows = [e.get("already_true", False) for e in self.events], {}, []
        for now in np.arange(self.begin, HORIZON, STEP):
            self.now, t, end = now, now, now + STEP
            if t == 0:  # where `t > 0` is false for an instant
                self.were = [
                    was and e.get("when") != "t > 0" for e, was in zip(self.events, self.were, strict=True)
                ]
            self.jump(t, values)
            if t in TIMES:
                rows.append(list(map(self.lookup(t, t, values), columns)))
            self.were = self.truths(t + 3 * SOON, values)
            for _ in range(20):
                if self.truths(end - SOON, last := self.advanced(t, end - t, values)) == self.were:
                    break
                low, high = 0, end - t
                for _ in range(24):
                    half = (low + high) / 2
                    same = self.truths(t + half, self.advanced(t, half, values)) == self.were
                    low, high = (half, high) if same else (low, half)
                t, values = t + high, self.advanced(t, high, values)
                self.jump(t, values)
            else:
                raise OverflowError("The jumps accumulate.")
            values = last
        return np.array(rows)

    def starts_in(self, text):
        sources = self.sources(text)
        inner = (sources & self.once.keys()) - self.states - self.rules.keys() - self.replaced
        return bool(sources & {*self.flowing, *self.held, *self.moved}) or any(
            self.starts_in(self.once[k]) for k in inner
        )


def compare(seed, folder):
    """Compare each scenario of one random problem, unless that is refused."""
    rng = random.Random(seed)
    model, own = random_model(rng), random_problem(rng)
    (path := folder / "model.xml").write_text(as_sbml(model))
    problem = synth.Problem(model=path, horizon=HORIZON, spec="always (u + r + s >= 0)", **own)
    parameters, columns = dict.fromkeys(own.get("parameters", ()), 1.5), [*"ABxyurs"]
    for title, scenario in ({None: {}} | own.get("scenarios", {})).items():
        expected = Interpreter(model, own, scenario).run(columns)
        run = synth.simulate(problem, parameters, times=TIMES, columns=columns, scenario=title)
        found = np.transpose([run[key] for key in columns])
        np.testing.assert_allclose(found, expected, 2e-4, 2e-4, err_msg=f"{seed}, {title}: {model}, {own}")


@pytest.mark.parametrize("first", [0, 100])
def test_a_problem_on_a_model_is_refused_or_runs_as_the_manual_says(first, tmp_path):
    refused = 0
    for seed in range(first, first + 100):
        try:
            compare(seed, tmp_path)
        except InputError:
            refused += 1
    assert refused < 70


@pytest.mark.parametrize("word, rule", [("t", "t"), ("pi", "pi"), ("pi", "3.1416")])
def test_a_word_of_the_language_is_refused_where_the_model_means_another_thing(tmp_path, word, rule):
    def problem(formula, **sections):
        text = synth.sbml.export(synth.Problem(horizon=1, **sections))
        (tmp_path / "m.xml").write_text(text.replace("QQ", word))
        return synth.Problem(model=tmp_path / "m.xml", horizon=1, spec=formula)

    species = {"initial": {"QQ": 9}, "dynamics": {"QQ": 1}}
    with pytest.raises(synth.InputError, match=f"Write {word}_"):
        problem(f"always ({word} <= 5)", **species)
    assert synth.verify(problem(f"always ({word}_ <= 5)", **species)).verdict == "refuted"
    same = {"initial": {"x": 0}, "dynamics": {"x": 1}, "definitions": {"QQ": rule}}
    assert synth.verify(problem(f"always (x + {word} <= 5)", **same)).verdict == "proved"
