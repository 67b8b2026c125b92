"""The experiments of "Learning Biomolecular Models using Signal Temporal Logic", and our own examples.

    python benchmarks/network_paper.py OUT [--parts methods table1 examples] [--seeds 10] [--jobs 1]

`methods` runs the default beside `--method paper` on the paper's problem, and draws its figure 2 for each.
Every discovery is a cold process. Each part writes PART.json and PART.md. Quick: --seeds 1.
"""

import argparse
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import STLSYNTH, markdown_head, markdown_row, run_cold

import synth
from synth.networks.drawing import drawing

EXAMPLES = ["toggle_switch", "oscillator", "adaptation", "pulse_detector", "twelve_species"]
MEASURES = ["robustness", "sum of robustness", "steps to convergence", "steps to satisfaction"]
PUBLISHED = {
    ("robustness", "uniform"): [(0.167, 0.087), (0.558, 0.217), (76.3, 5.5), (16.6, 15.4)],
    ("robustness", "Sobol"): [(0.194, 0.093), (0.643, 0.238), (65.4, 19.2), (8.6, 12.6)],
    ("adaptive", "uniform"): [(0.116, 0.067), (0.628, 0.137), (73.4, 14.5), (17.2, 21.6)],
    ("adaptive", "Sobol"): [(0.162, 0.067), (0.719, 0.179), (73.8, 12.2), (9.1, 15.6)],
}


def discovery(example, method, seed):
    command = [*STLSYNTH, "discover", synth.example(example), "--method", method, "--seed", seed, "--json"]
    done = run_cold(command, seconds=900)
    answer = done.answer
    return {
        "example": example,
        "method": method,
        "seed": seed,
        "verdict": answer.get("verdict", done.fault),
        "margin": answer.get("robustness", [None])[0],
        "edges": answer.get("edges"),
        "parameters": answer.get("parameters"),
        "seconds": round(done.seconds, 1),
        "megabytes": round(done.megabytes),
    }


def spread(values):
    return f"{statistics.median(values):.4g} ({min(values):.4g} to {max(values):.4g})" if values else ""


def discoveries(cases, options):
    """Rows, and a table with the median and range over the seeds."""
    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = [pool.submit(discovery, *case, seed) for case in cases for seed in range(options.seeds)]
    rows = [job.result() for job in jobs]
    lines = [markdown_head(["Problem", "Method", "Proved", "Proved margin", "Edges", "Seconds", "Peak MB"])]
    for case in cases:
        own = [row for row in rows if (row["example"], row["method"]) == case]
        proved = [row for row in own if row["verdict"] == "proved"]
        columns = (
            [r["margin"] for r in proved],
            [len(r["edges"]) for r in proved],
            [r["seconds"] for r in own],
        )
        share, memory = f"{len(proved)} of {len(own)}", max(row["megabytes"] for row in own)
        lines.append(markdown_row([*case, share, *map(spread, columns), memory]))
    return rows, lines


def examples(options):
    return discoveries([(example, "default") for example in reversed(EXAMPLES)], options)


def methods(options):
    rows, lines = discoveries([("signal_propagation", method) for method in ("paper", "default")], options)
    lines.append(
        markdown_row(["signal_propagation", "as published", "no proof", "0.251, sampled", 7, "", ""])
    )
    for method in "paper", "default":
        best = max((row for row in rows if row["method"] == method), key=lambda row: row["margin"] or -1)
        (options.out / f"figure2_{method}.svg").write_bytes(drawing(_rebuilt(best)))
    return rows, lines


def _rebuilt(row):
    from synth.networks.edges import read_edge
    from synth.networks.equations import ordinary_problem
    from synth.networks.section import read_network

    network = read_network(synth.load(synth.example(row["example"])))
    problem = ordinary_problem(network, tuple(map(read_edge, row["edges"])))
    result = synth.verify(problem, row["parameters"])
    result.extras["edges"] = row["edges"]
    return result


def table1(options):
    """Train the three best graphs again, with the three lines of equation 10 as subspecifications."""
    import numpy as np

    from reach.deadline import Deadline
    from synth.networks.paper import PaperSearch, paper_trainer
    from synth.networks.section import read_network
    from synth.training import NETWORK_PAPER

    document = synth.load(synth.example("signal_propagation")).document
    parts = [f"({formula})" for formula in document["spec"].values()]
    spec = {"first": " and ".join(parts[:2]), "second": parts[2], "bounds": " and ".join(parts[3:])}
    network = read_network(synth.Problem(**document | {"spec": spec}), self_edges=False)
    searches = {
        loss: PaperSearch(paper_trainer(network, loss=loss), 0, Deadline(), lambda text: None)
        for loss in ("robustness", "adaptive")
    }
    searches["adaptive"].step()
    best = sorted(searches["adaptive"].archive.values(), key=lambda one: -one.margin)[:3]
    graphs = [one.graph for one in best for _ in range(options.seeds)]
    rows, lines = [], [markdown_head(["Loss", "Start", "Source", *MEASURES, "satisfied"])]
    for (loss, start), published in PUBLISHED.items():
        trained, curves = searches[loss].train(graphs, np.random.default_rng(1), sobol=start == "Sobol")
        still = np.abs(np.diff(curves.margin, axis=0)) < NETWORK_PAPER.converged
        holds = curves.margin > 0
        samples = [
            [one.margin for one in trained],
            [one.margins.sum() for one in trained],
            np.where(still.any(axis=0), still.argmax(axis=0) + 1, len(curves.margin)),
            holds.argmax(axis=0)[holds.any(axis=0)],
        ]
        ours = [(float(np.mean(sample)), float(np.std(sample))) for sample in samples]
        satisfied = f"{holds[-1].sum()} of {len(graphs)}"
        rows.append(
            {"loss": loss, "start": start, "satisfied": satisfied} | dict(zip(MEASURES, ours, strict=True))
        )
        for source, pairs, last in ("ours", ours, satisfied), ("published", published, ""):
            lines.append(markdown_row([loss, start, source, *(f"{m:.3g} ± {s:.3g}" for m, s in pairs), last]))
    return rows, lines


def main():
    parts = {"methods": methods, "table1": table1, "examples": examples}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, help="the folder for the results")
    parser.add_argument("--parts", nargs="+", choices=parts, default=["methods", "table1"])
    parser.add_argument("--seeds", type=int, default=10, help="and, for table 1, trainings of each graph")
    parser.add_argument("--jobs", type=int, default=1, help="discoveries at a time")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        rows, lines = parts[part](options)
        (options.out / f"{part}.json").write_text(json.dumps(rows, indent=1) + "\n")
        (options.out / f"{part}.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
        print("\n".join(lines), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
