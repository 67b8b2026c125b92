"""Seed one fault at a time in a copy of the trusted core, and see whether the tests notice.

python benchmarks/mutations.py [--jobs N] [WORD ...]    only the faults whose names hold one of the words

A fault in a kernel is tested uncompiled, which is quicker than compiling it.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[1]
COPIED = ("reach", "stlset", "synth", "tests")
SECONDS = 600  # for one test file
# Most faults are caught sooner than these can be imported.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "scipy.integrate", "mpmath", "flint", "numba", "hypothesis"])


class Fault(NamedTuple):
    name: str
    old: str
    new: str
    source: str
    tests: str
    compiled: bool


def faults(source: str, tests: str, *rows: tuple[str, str, str], compiled: bool = False) -> list[Fault]:
    """`tests` names a test file of the source's package, as "folder/name"."""
    path = Path("tests", source.split("/")[0], tests)
    return [Fault(*row, f"{source}.py", f"{path.parent}/test_{path.name}.py", compiled) for row in rows]


ROUNDING = [
    *faults(
        "reach/arithmetic/rounding",
        "arithmetic/interval",
        ("inward rounding", "x - (abs(x) * error + UNDERFLOW)", "x - UNDERFLOW"),
        ("no underflow pad", "abs(x) * error + UNDERFLOW", "abs(x) * error"),
        ("literal rounded to nearest", "nearest if p * bottom <= top * q else", "nearest if True else"),
    ),
    *faults(
        "reach/arithmetic/ends",
        "arithmetic/interval",
        ("sine misses its peak", "peak = 0.25 if", "peak = 0.3 if"),
        ("reciprocal across zero", "not (a[0] > 0 or a[1] < 0)", "not (a[0] != 0 and a[1] != 0)"),
        (
            "zero erases undefined",
            "if is_undefined(a) or (operation < ABS and is_undefined(b)):",
            "if operation == MUL and b[1] == 0:\n        return 0.0, 0.0\n    if is_undefined(a):",
        ),
        (
            "library taken as exact",
            "_outward(lo, hi, LIBRARY, True, False)",
            "_outward(lo, hi, 0.0, True, False)",
        ),
        ("overflowed middle trusted", "radius if abs(mid) < INFINITY else INFINITY", "radius"),
    ),
    *faults(
        "reach/arithmetic/rounding",
        "core/rounding_terms",
        ("sums taken as exact", "size * (1 + (terms + 4) * 2.0**-52) + TINY", "size + TINY"),
    ),
    *faults(
        "reach/core/sets",
        "core/rounding_terms",
        ("carried errors not rounded", " + roundoff(states) * abs(jacobian[of, by])", ""),
        ("channel's radius not rounded", "radius + slack, used", "radius, used"),
    ),
    *faults(
        "reach/core/taylor_step",
        "core/rounding_terms",
        ("control points not rounded", "2.0**-52 * models.norm[state, 0] + ", ""),
        ("inner control points not rounded", "padded(order * rounding,", "padded(0.0,"),
        ("Jacobian's sum not rounded", "error + roundoff(order) * (size + identity)", "error"),
    ),
    *faults(
        "reach/core/recording",
        "core/rounding_terms",
        ("channel not rounded", "slack += error * norm", "pass"),
    ),
    *faults(
        "reach/core/box_step",
        "core/rounding_terms",
        ("box's channel not rounded", "slack += 2 * error * magnitude(ends)", "pass"),
        ("box's growth taken as exact", "growth, 2.0**-30)", "growth, 2.0**-50)"),
        ("box's rate overflows", " and abs(rate * step) < INFINITY", ""),
    ),
    *faults(
        "reach/core/monomials",
        "core/monomials",
        ("polynomial's bound not rounded", "total[lane] * slack + TINY", "TINY"),
        ("polynomial's middle not rounded", " + ROUNDING * abs(coefficients[0])", ""),
        ("polynomial bound too hopeful", "2 - basis.even[m]", "1 - basis.even[m]"),
        (
            "linear terms pay twice",
            "load[factor, lane] += load[m, lane]",
            "load[factor, lane] = load[m, lane]",
        ),
    ),
    *faults(
        "reach/core/exponential",
        "core/exponential",
        ("exponential's series not rounded", "_REST + 6 * error", "_REST"),
        ("squaring loses its error", "carried + spread[i, j]", "carried"),
    ),
    *faults(
        "reach/core/generators",
        "core/generators",
        ("fold drops its rest", "directions * sides, box]", "directions * sides]"),
    ),
    *faults(
        "reach/core/tube",
        "core/tube",
        ("slice taken as exact", "largest * roundoff(20 * count)", "0.0"),
        ("merge keeps the first point", "curves[..., LO].min(1), starts", "curves[:, 0, :, LO], starts"),
        ("hull outlasts a failed part", "tube.failure is None))", "tube.failure is not None))"),
        ("hull ends on one part", "finals[..., HI].max(0)", "finals[0, :, HI]"),
        (
            "hull skips a thinned segment",
            'ticks[:-1], side="right") - 1\n        counts',
            "ticks[:-1])\n        counts",
        ),
    ),
]
TAPE = [
    *faults(
        "reach/model/graph",
        "model/tape",
        (
            "saturation loses its offset",
            "top.get(CONSTANT, ZERO) - ratio *",
            "top.get(CONSTANT, ZERO) + ratio *",
        ),
        ("saturation of unlike sums", "ratios.pop() if len(ratios) == 1 else None", "ratios.pop()"),
        ("factor loses its coefficient", "scaled(factor, _factored(form)[1])", "factor"),
        ("divisor loses its coefficient", "scaled(a, 1 / factor)", "a"),
        ("logistic shifted the wrong way", 'apply("log", k / c)', 'apply("log", c / k)'),
        ("logistic with a pole", "(enclosed([c, k]).lo > 0).all()", "(enclosed([c]).lo > 0).all()"),
        ("unlike sums squared", '"square" if a == b', '"square" if a.keys() == b.keys()'),
        ("zeroth power loses its domain", "summed({CONSTANT: ONE}, scaled(a, ZERO))", "{CONSTANT: ONE}"),
        (
            "branches swapped",
            'summed(c, self.product(self.node("step", a), summed(b, scaled(c,',
            'summed(b, self.product(self.node("step", a), summed(c, scaled(b,',
        ),
    ),
    *faults(
        "reach/model/graph",
        "core/series",
        ("slope of cos", 'scaled(self.node("sin", a), -ONE)', 'self.node("sin", a)'),
        ("slope of tanh", "_one_minus(self.plain_product(u, u))", "_one_minus(u)"),
        ("slope of atan", "self.plain_product(a, a)", "self.plain_product(u, u)"),
    ),
    *faults(
        "reach/model/tape",
        "model/tape",
        ("linear form not rounded", "radius + abs(mid) * roundoff(lengths)", "radius"),
        ("coefficients taken as exact", "np.maximum(ends.hi - mid, mid - ends.lo)", "0"),
        ("switch the wrong way round", "(time >= at) == rising", "time >= at"),
    ),
    *faults(
        "reach/core/ranges",
        "model/tape",
        ("overflowed sum trusted", "-INFINITY if lo == INFINITY else lo - TINY", "lo - TINY"),
        ("stand-in deviates too little", "= magnitude(subtract(gap", "= 0.9 * magnitude(subtract(gap"),
        ("kink forgotten on a wider box", "a[0] >= 0 and slope == 1", "slope == 1"),
    ),
    *faults(
        "reach/model/signs",
        "model/signs",
        ("sign ignores jumps", "&= value.lo >= 0", "&= True"),
        ("sign without uniqueness", "below[states.index(key)] = False", "pass"),
        compiled=True,
    ),
    *faults(
        "reach/model/existence",
        "model/existence",
        ("quadratic growth allowed", "rate.up <= 1", "rate.up <= 2"),
        compiled=True,
    ),
]
SERIES = [
    *faults(
        "reach/core/expansions",
        "core/expansions",
        ("no series remainder", "remainder * (1 + _ERROR)", "0.0"),
        ("Lagrange remainder a power short", "for _ in range(degree + 1)", "for _ in range(degree + 2)"),
        ("remainder at one end", "for end in argument:", "for end in argument[1:]:"),
        ("table of tanh too low", "0.087", "0.08"),
    ),
    *faults(
        "reach/core/polynomials",
        "core/series",
        ("truncated terms dropped", "models.tails[b, j, degree - d]", "models.tails[b, j, degree]"),
        ("a factor's radius dropped", "lost = models.tails[a, i, degree] *", "lost = 0 *"),
        ("product not rounded", "roundoff(((k + 1) << degree) + 2)", "0"),
        ("multiple not rounded", " + models.norm[source, j] * error", ""),
        ("time step not rounded", "factor, factor * roundoff(0))", "factor, 0.0)"),
        ("function's remainder dropped", "return radius + remainder", "return radius"),
        ("middle term of a square doubled", "(2.0 - (2 * j == k))", "2.0"),
        ("degrees may rise", "min(degree, degrees[k])", "min(basis.degree, degrees[k])"),
        ("stale coefficients", "state, k + 1, basis.degree)", "state, k + 1, degree)"),
    ),
    *faults(
        "reach/core/gradients",
        "core/series",
        ("gradient's radius dropped", "radius * (abs(c) + error) + abs(mid) * error", "abs(mid) * error"),
        ("gradient ignores its factor's width", " + abs(mid) * error", ""),
        ("gradient ignores the slope's own", "if is_product or k:", "if is_product:"),
        ("gradient's time step not rounded", "error = factor * roundoff(0)", "error = 0.0"),
        ("stale gradient", "            _clear(gradient, state, k + 1)\n", ""),
        ("ball ignores a factor's width", " + abs(value[a, j, MID]) * y_error", ""),
        ("signal not scaled", "= ranges.deviation[slot]", "= 1.0"),
    ),
]
STEPS = [
    *faults(
        "reach/core/taylor_step",
        "core/steps",
        ("no time remainder", "size_of(work.lagrange.value, state, order + 1) + ", ""),
        ("no polynomial remainder", "padded(radius + rounding,", "padded(rounding,"),
        ("no bulge", "strays += bend * spread[by]", "pass"),
        ("no drift", "work.drift[state] if disturbed else 0.0", "0.0"),
        ("disturbance constant in a step", " + gradient[state, 1, RADIUS, states + signal]", ""),
        ("step kept unproved", "status = ESCAPED", "pass"),
    ),
    *faults(
        "reach/core/sets",
        "core/steps",
        ("Jacobian taken as exact", "(radius[of, by] + roundoff", "(roundoff"),
    ),
    *faults(
        "reach/core/jumps",
        "core/steps",
        ("jump drops its remainder", "work.models.radius[of, 1]", "0.0"),
        ("jump drops its signals", "    add_signals(tape, work.ranges, work.slopes, new)\n", ""),
    ),
    *faults(
        "reach/core/box_step",
        "core/steps",
        ("box takes the better slope", "slope[0] if rate > 0", "slope[0] if rate < 0"),
        ("box records the end alone", "least(old[state, 0], new[state, 0])", "new[state, 0]"),
        ("box kept unproved", "status = ESCAPED", "pass"),
        ("box steps over a jump", "in (STEP, FLOOR)", "in (STEP,)"),
        ("side keeps its first rate", "= whole[state, side], edge", "= whole[state, side], old[state, side]"),
    ),
    *faults(
        "reach/core/linear_step",
        "core/steps",
        ("linearisation taken as exact", "padded(first * second, 0)", "0.0"),
        ("reciprocal's error too small", " * magnitude(ends_of(centre.ends, slot))", ""),
        ("units unchecked", "math.frexp(unit)[0] == 0.5 and ", ""),
        ("linearised step kept unproved", "status = ESCAPED", "pass"),
    ),
    *faults(
        "reach/core/comparison",
        "core/steps",
        ("run taken to follow its chord", "least(sources[i, 2], 0.25 * sources[i, 3])", "0.0"),
        ("axes unchecked", "2 * skew if skew < 0.1 else NAN", "0.0"),
    ),
    *faults(
        "reach/core/comparison",
        "core/comparison",
        ("couplings keep their signs", "else abs(metzler[i, j])", "else metzler[i, j]"),
    ),
    *faults(
        "reach/core/status",
        "core/steps",
        ("step shorter than floats", " and step >= SHORTEST_TIME", ""),
    ),
    *faults(
        "reach/model/prepared",
        "integration/flows",
        (
            "conserved across a jump",
            "if any(key in event for event in self.events for key in form)",
            "if False",
        ),
        compiled=True,
    ),
    *faults(
        "reach/integration/clocks",
        "integration/clocks",
        ("lag ignored", "up(ends + most)", "up(ends)"),
        ("runs do not meet", "-own / left", "-own / (2 * left)"),
        compiled=True,
    ),
    *faults(
        "reach/core/outputs",
        "pipe",
        ("mean value form too narrow", "result += (slope - weight) * offset", "pass"),
        compiled=True,
    ),
]
VERDICTS = [
    *faults(
        "reach/core/cells",
        "../stlset/core/plans",
        ("cut leaves a gap", "Range(at, span.hi)", "Range((at + span.hi) / 2, span.hi)"),
        ("cut outside its cell", "not span.lo <= at <= span.hi", "False"),
        compiled=True,
    ),
    *faults(
        "stlset/core/slices",
        "core/slices",
        (
            "window ends a slice early",
            "least(signal.lo, first, last)",
            "least(signal.lo, first, earliest_last)",
        ),
        (
            "window starts a slice late",
            "least(signal.lo, first, last)",
            "least(signal.lo, latest_first, last)",
        ),
        ("until frees its left side", "hold.copy(), np.minimum(hold, goal)", "hold.copy(), goal.copy()"),
        ("horizon left out", "self.grid.index(self.grid.horizon) + 1", "self.grid.index(self.grid.horizon)"),
        compiled=True,
    ),
    *faults(
        "stlset/core/leaves",
        "core/slices",
        ("strict holds at zero", "strict is False", "strict is not None"),
        compiled=True,
    ),
    *faults(
        "stlset/core/signals",
        "core/tasks",
        ("hold ignored", "self.task.claim.hold and not self.tube.failure", "False"),
        ("failed tube covers its end", "(starts < self.known_until)", "(starts <= self.known_until)"),
        compiled=True,
    ),
    *faults(
        "stlset/core/proof",
        "core/plans",
        ("best cell stands for all", "min(lower_bound(leaf", "max(lower_bound(leaf"),
        ("cell without evidence holds", "default=-math.inf", "default=math.inf"),
        ("refuted without a run", "Verdict.REFUTED if broken else", "Verdict.REFUTED if lower < 0 else"),
        compiled=True,
    ),
    *faults(
        "stlset/core/plan",
        "core/plans",
        ("cell takes another's bounds", "if found.cell != twin.cell", "if False"),
        ("run takes another's bounds", "if w.evidence.cell != case.task.cell_of(w.run)", "if False"),
        ("cells missing from a plan", "    if stack:\n        raise", "    if False:\n        raise"),
        (
            "scenario missing from a plan",
            'len(claims) != len(plan["claims"])',
            'not (claims := claims[: len(plan["claims"])])',
        ),
        (
            "evidence given to the whole set",
            "        node.evidence.append(",
            "        cases[0].root.evidence.append(",
        ),
        compiled=True,
    ),
    *faults(
        "stlset/core/paving",
        "core/plans",
        ("box takes another's bounds", "if x.found.cell != cell", "if False"),
        ("failing run leaves its range", "key in box or span.lo <= run.values[key] <= span.hi", "True"),
        ("one failing box stands for all", "max(worst.values())", "min(worst.values())"),
        (
            "last box stands for its requirement",
            "max(upper, worst.get(label, upper))",
            "upper",
        ),
        (
            "box of parameters taken as a point",
            "box[key] if key in box else Range(",
            "Range(box[key].lo, box[key].lo) if key in box else Range(",
        ),
        compiled=True,
    ),
]
ADJOINT = [
    *faults(
        "reach/core/adjoint",
        "core/adjoint",
        ("adjoint series without its rest", " + norms[..., -1] * _TAYLOR[-1]", ""),
        ("adjoint cubics with too small an error", "(384 * parts**4)", "(384 * 50 * parts**4)"),
        ("adjoint widths with signs", "np.abs(points, out=points).sum(2)", "abs(points.sum(2))"),
        compiled=True,
    ),
    *faults(
        "reach/core/growth",
        "core/adjoint",
        ("adjoint growth without the matrix's error", "(size + 2) + largest_sum(matrix.error)", "(size + 2)"),
        compiled=True,
    ),
]
TRAPPING = [
    *faults(
        "reach/arithmetic/rational",
        "arithmetic/rational",
        ("rational square misses zero", "max(a[0], -a[1], Fraction(0))", "min(abs(a[0]), abs(a[1]))"),
        ("rational product of two ends", "if a[0] >= 0 and b[0] >= 0:", "if a[0] >= 0:"),
        (
            "rational end rounded inward",
            "return lo, 0.0 - hi",
            "return lo, floor_float(a[1]) if hi > -math.inf else -hi",
        ),
        compiled=True,
    ),
    *faults(
        "reach/trapping/polytope",
        "trapping",
        (
            "polytope's cut with a negative factor",
            "for factor in factors if factor > 0",
            "for factor in factors",
        ),
        ("polytope narrowed by an endless term", "if endless <= {variable}", "if True"),
        ("polytope's face moved", "bound - factor * half.bound", "bound"),
        compiled=True,
    ),
    *faults(
        "reach/trapping/terms",
        "trapping",
        ("region trusts a root", "return is_steep or node.kind", "return node.kind"),
        ("region's divisor touches zero", "(strict or bool(a[0])", "(bool(a[0])"),
        compiled=True,
    ),
    *faults(
        "reach/trapping/region",
        "trapping",
        ("region without its start", "self.at_start(c.weights) <= c.bound and ", ""),
        ("region ignores jumps", "if self._moves(cut.weights, forms)", "if False"),
        ("region's budget has one jump", "Fraction(count)", "Fraction(1)"),
        ("region's budget starts at 0", "end - model.ensemble.start", "end"),
        (
            "region cancels rough terms",
            "if any(self.terms.is_rough(graph.nodes[slot]) for slot in used)",
            "if False",
        ),
        ("region holds runs that escape", "return is_bounded or runs_exist(", "return True or runs_exist("),
        compiled=True,
    ),
    *faults(
        "reach/model/existence",
        "model/existence",
        (
            "sum that grows counts as bounded",
            "partial(_is_within, model, slots, 0)",
            "partial(_is_within, model, slots, 2)",
        ),
        compiled=True,
    ),
]
PARTS = [
    *faults(
        "reach/core/reshaping",
        "core/reshaping",
        ("reshaping drops a product's rest", "whole - kept + 4 *", "4 *"),
        ("reshaping forgets the squares' middle", "rest[:, 0] + squares.sum(1)", "rest[:, 0]"),
        ("reshaping not rounded", "2 * roundoff(len(self.terms) + self._size + 4) * sizes", "0 * sizes"),
        ("reshaped variable without its errors", "abs(row[self._size :]).sum() + roundoff", "roundoff"),
        compiled=True,
    ),
    *faults(
        "reach/integration/parts",
        "integration/parts",
        (
            "parts that wait are forgotten",
            "failure) for *_, each in waiting]",
            "failure) for *_, each in []]",
        ),
        ("parts lose a half", "        return parts\n", "        return parts[:1]\n"),
        (
            "parts keep their own time",
            "in_real_time(tube, meetings) if self.clocks",
            "replace(tube, curves=curves[:, :, :-1]) if self.clocks",
        ),
        compiled=True,
    ),
    *faults(
        "reach/integration/integrate",
        "integration/parts",
        ("parts jump again", "() if progress else self.jumps", "self.jumps"),
        compiled=True,
    ),
]
CHOICES = [
    *faults(
        "reach/core/valleys",
        "core/valleys",
        ("valleys lose the last part", "lo, hi), hi])", "lo, hi)])"),
        ("one of the valleys stands for all", "found.lo.min(0)", "found.lo[0]"),
        compiled=True,
    ),
    *faults(
        "stlset/core/passages",
        "core/passages",
        ("passage across a jump", 'node.op == "name" and node.value in jumping', "False"),
        ("passage across a switch", "node.op in SWITCHES or ", ""),
        (
            "passage before the window",
            "And((before, replace(formula, operands=(Or((hold, goal)), goal))))",
            "replace(formula, operands=(Or((hold, goal)), goal))",
        ),
        ("passage without the other parts", ", *(part for part in parts if part not in pair)", ""),
        ("passage holds only in the window", "window and window._replace(start=ZERO))", "window)"),
        compiled=True,
    ),
    *faults(
        "stlset/core/pins",
        "core/passages",
        ("pin read before its copy", "if start <= time]", "if True]"),
        ("pin copied after its time", "if time < pinned)", "if True)"),
        ("pin within a pin", "{node: node for node in _outermost([margin])}", "{}"),
        compiled=True,
    ),
    *faults(
        "stlset/core/tail",
        "core/tail",
        ("tail of a requirement on time", " and not obstacle(ensemble, task.roots)", ""),
        (
            "tail from a box that is left",
            "image.is_complete and own.holds(image.states)",
            "image.is_complete",
        ),
        (
            "tail from half a period",
            "Window(number(0), number(length))",
            "Window(number(0), number(length / 2))",
        ),
        ("tail's upper bound is its lower", "Interval(lo, -hi)", "Interval(lo, lo)"),
        compiled=True,
    ),
]
FAULTS = [*ROUNDING, *TAPE, *SERIES, *STEPS, *ADJOINT, *VERDICTS, *TRAPPING, *PARTS, *CHOICES]


def _pytest(copy: Path, tests: str, compiled: bool) -> None:
    os.chdir(copy)
    sys.path.insert(0, str(copy))
    os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | ({} if compiled else {"NUMBA_DISABLE_JIT": "1"})
    sys.exit(pytest.main(["-x", "-p", "no:terminal", tests]))


def run(tests: str, compiled: bool, fault: Fault | None, scratch: str) -> str:
    """How the tests end on a copy that has the fault: "passed", "failed", or what went wrong."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        copy = shutil.copytree(Path(scratch, "sound"), Path(folder, "copy"), copy_function=os.link)
        if fault:
            text = (copy / fault.source).read_text()
            if (count := text.count(fault.old)) != 1:
                return f"its text occurs {count} times"
            (copy / fault.source).unlink()
            (copy / fault.source).write_text(text.replace(fault.old, fault.new))
        process = PROCESSES.Process(target=_pytest, args=(copy, tests, compiled))
        process.start()
        process.join(SECONDS)
        if process.exitcode is None:
            process.kill()
            return "timed out"
    return {0: "passed", 1: "failed"}.get(process.exitcode, f"pytest exited with {process.exitcode}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    chosen = [f for f in FAULTS if not options.words or any(word in f.name for word in options.words)]
    caught = 0
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        for folder in COPIED:
            shutil.copytree(ROOT / folder, Path(scratch, "sound", folder))
        shutil.copy(ROOT / "pyproject.toml", Path(scratch, "sound"))
        baseline = cache(lambda tests, compiled: run(tests, compiled, None, scratch))

        def verdict(fault: Fault) -> str:
            if (end := baseline(fault.tests, fault.compiled)) != "passed":
                return f"without the fault: {end}"
            end = run(fault.tests, fault.compiled, fault, scratch)
            return {"failed": "caught", "passed": "MISSED"}.get(end, end)

        print("| Fault | In | Tests | Result |\n|---|---|---|---|")
        for fault, result in zip(chosen, pool.map(verdict, chosen), strict=True):
            print(f"| {fault.name} | {fault.source} | {Path(fault.tests).name} | {result} |", flush=True)
            caught += result == "caught"
    print(f"\nCaught {caught} of {len(chosen)}.")
    return int(caught < len(chosen) or not chosen)


if __name__ == "__main__":
    sys.exit(main())
