"""Time robustness beside whichever of stlrom, RTAMT and stljax can be imported.

    python benchmarks/monitoring.py [--quick] [monitor] [gradient] [scaling]

Times are CPU seconds, without loading the data. `differs` is the largest difference from our values,
away from the trace's end, where the tools' conventions differ.
"""

import argparse
import importlib.util
import time
import tracemalloc

import numpy as np

from stlset.traces.monitor import monitor

STEP = 0.1
OURS = {
    "response": "always[0,{0:g}] (x > 0.5 -> eventually[0,{1:g}] (y < 0.2))",
    "until": "(x > 0.5) until[0,{1:g}] (y < 0.2)",
}
STLROM = {
    "response": "alw_[0,{0:g}] ((x[t] > 0.5) => ev_[0,{1:g}] (y[t] < 0.2))",
    "until": "(x[t] > 0.5) until_[0,{1:g}] (y[t] < 0.2)",
}


def walks(*shape):
    rng = np.random.default_rng(0)
    return np.arange(shape[-1]) * STEP, {key: 0.1 * rng.normal(size=shape).cumsum(-1) for key in "xy"}


def best(call, runs=5):
    """The least time of `runs` calls, or of fewer if they are slow, and the result."""
    times = []
    while len(times) < runs and sum(times) < 2:
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return min(times), result


def table(*columns):
    print("\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")


def row(*cells):
    print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def with_stlrom(kind, times, signals):
    import stlrom

    driver = stlrom.STLDriver()
    driver.parse_string(f"signal x, y\nphi := {STLROM[kind].format(100, 10)}\n")
    for sample in np.column_stack([times, *signals.values()]).tolist():
        driver.add_sample(sample)
    seconds, result = best(lambda: driver.get_rob_signal("phi", 0, times[-1]))
    return seconds, np.interp(times, *np.array([(s.time, s.value) for s in result.get_samples_list()]).T)


def with_rtamt(kind, times, signals):
    import rtamt

    spec = rtamt.StlDiscreteTimeOfflineSpecification()
    for key in signals:
        spec.declare_var(key, "float")
    # Its until does not ask for the left side at the instant of the right.
    text = OURS[kind].replace("] (y < 0.2)", "] (x > 0.5 and y < 0.2)") if kind == "until" else OURS[kind]
    spec.spec = text.format(100 / STEP, 10 / STEP)
    spec.parse()
    data = {"time": list(range(len(times))), **{key: values.tolist() for key, values in signals.items()}}
    seconds, result = best(lambda: spec.evaluate(data), runs=1)
    return seconds, np.array(result)[:, 1]


def monitoring(quick):
    """The whole robustness signal. RTAMT's time is discrete, so its values differ between samples."""
    table("formula", "samples", "tool", "seconds", "times ours", "differs")
    for kind, text in OURS.items():
        for count in (10**4,) if quick else (10**4, 10**5, 10**6):
            times, signals = walks(count)
            formula = text.format(100, 10)
            ours, report = best(lambda: monitor(formula, times, signals, over_time=True))  # noqa: B023
            values = np.interp(times[:-2000], report.signal.times, report.signal.upper)
            row(kind, count, "stlsynth", ours, 1, "")
            for peer, run in ("stlrom", with_stlrom), ("rtamt", with_rtamt):
                too_slow = (peer, kind, count) == ("rtamt", "until", 10**6)
                if importlib.util.find_spec(peer) and not too_slow:
                    seconds, theirs = run(kind, times, signals)
                    row(kind, count, peer, seconds, seconds / ours, abs(theirs[:-2000] - values).max())


def stljax_scores(kind, outer, inner):
    from stljax import formula as stl

    high, low = stl.Predicate("x", lambda s: s[:, 0]) > 0.5, stl.Predicate("y", lambda s: s[:, 1]) < 0.2
    if kind == "until":
        return {
            "masked": stl.Until(high, low, [0, inner]).robustness,
            "recurrent": lambda s: stl.UntilRecurrent(high, low, [0, inner])(s[::-1])[-1],
        }
    recurrent = stl.AlwaysRecurrent(stl.Implies(high, stl.EventuallyRecurrent(low, [0, inner])), [0, outer])
    return {
        "masked": stl.Always(stl.Implies(high, stl.Eventually(low, [0, inner])), [0, outer]).robustness,
        "recurrent": lambda s: recurrent(s[::-1])[-1],
    }


def timed_gradient(score, batch):
    """The first call's time, a later one's, and the values."""
    import jax

    program = jax.jit(jax.vmap(jax.value_and_grad(score)))
    first, _ = best(lambda: jax.block_until_ready(program(batch)), runs=1)
    # A mean over many calls: the CPU time of JAX's threads is booked late, so one short call reads too low.
    start, calls = time.process_time(), 0
    while time.process_time() - start < 0.5:
        values, _ = jax.block_until_ready(program(batch))
        calls += 1
    return first, (time.process_time() - start) / calls, values


def scorer(formula, times, **options):
    from stlset.traces.sampled import robustness

    return lambda run: robustness(formula, times, {"x": run[:, 0], "y": run[:, 1]}, **options)


def gradients(quick):
    """Value and gradient for a batch of traces of 250 samples, in float32. Windows are in samples."""
    table("formula", "window", "tool", "first call", "later calls", "times ours", "differs")
    times, signals = walks(16 if quick else 256, 250)
    batch = np.stack(list(signals.values()), axis=-1).astype(np.float32)
    for kind, inner in [("response", 20), ("until", 20), ("until", 100)][: 2 if quick else 3]:
        first, ours, values = timed_gradient(scorer(OURS[kind].format(20, inner * STEP), times), batch)
        row(kind, inner, "stlsynth", first, ours, 1, "")
        peers = stljax_scores(kind, 200, inner) if importlib.util.find_spec("stljax") else {}
        for mode, score in peers.items():
            if (kind, mode) != ("until", "masked"):  # by far its slower mode there
                first, later, theirs = timed_gradient(score, batch)
                row(
                    kind,
                    inner,
                    f"stljax, {mode}",
                    first,
                    later,
                    later / ours,
                    float(abs(theirs - values).max()),
                )


def scaling(quick):
    """`always` of the response formula, as the trace and the window grow."""
    table("samples", "window", "monitor", "its peak MB", "gradient, first call", "later calls")
    for count in (10**4,) if quick else (10**4, 10**5, 10**6):
        times, signals = walks(count)
        batch = np.stack(list(signals.values()), axis=-1).astype(np.float32)[None]
        for window in 10, count // 10:
            formula = f"always (x > 0.5 -> eventually[0,{window * STEP:g}] (y < 0.2))"
            seconds, _ = best(lambda: monitor(formula, times, signals, over_time=True))  # noqa: B023
            tracemalloc.start()
            monitor(formula, times, signals, over_time=True)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            row(count, window, seconds, peak, *timed_gradient(scorer(formula, times), batch)[:2])


if __name__ == "__main__":
    parts = {"monitor": monitoring, "gradient": gradients, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all of them by default")
    parser.add_argument("--quick", action="store_true", help="small sizes only")
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        parts[part](arguments.quick)
