import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from fractions import Fraction
from html import unescape

import numpy as np
import pytest
from matplotlib.figure import Figure

import synth
from reach.deadline import Deadline
from reach.expression import name
from stlset.logic.text import parse
from synth import cli, report
from synth.answers.discovery import Discovery
from synth.report.limits import limits

# Markup, and what matplotlib would try to typeset.
LABEL = '<i id="odd">low</i> $\\nope$'


def blank():
    return Figure().subplots()


@pytest.fixture(scope="module")
def refuted():
    problem = synth.Problem(
        horizon=1,
        initial={"x": [1, 2]},
        parameters={"k": [0.5, 2]},
        disturbances={"w": [0, 0.1]},
        dynamics={"x": "-k*x + w"},
        spec={LABEL: "always[0.5,1] (x <= 1)"},
        observations={"time": [0.5], "x": [0.9]},
    )
    return synth.verify(problem, {"k": 1})


def levels(text):
    found = limits({"r": parse(text)}, 10.0)
    return {str(key): [limit[2:] for limit in own] for key, own in found.items()}


def test_limits_know_their_side_their_times_and_whether_they_are_firm():
    assert levels("always[2,5] (abs(x - 1) <= 0.5)") == {
        "x": [(1.5, True, 2, 5, True), (0.5, False, 2, 5, True)]
    }
    assert levels("not eventually (3 <= x)") == {"x": [(3, True, 0, 10, True)]}
    assert levels("always[0,1] (x >= y -> eventually[1,2] (y >= 4))") == {
        "y - x": [(0, False, 0, 1, False)],
        "y": [(4, False, 1, 3, False)],
    }


def test_the_drawn_tube_holds_the_drawn_runs(refuted):
    ax = report.plot_runs(refuted, "x", blank())
    tube = max((c.get_paths()[0] for c in ax.collections), key=len)
    runs = [line.get_xydata()[1:-1:7] for line in ax.lines if len(line.get_xdata()) > 100]
    assert len(runs) > 10 and all(tube.contains_points(run).all() for run in runs)
    assert [[0.5, 1], [1, 1]] in [line.get_xydata().tolist() for line in ax.lines]


def test_a_long_trace_is_thinned_without_losing_its_spike(tmp_path):
    x = np.zeros(50_000)
    x[12_345] = 7
    np.savetxt(tmp_path / "t.csv", np.c_[np.arange(len(x)), x], fmt="%d", delimiter=",", header="time,x")
    line = report.plot_trace(synth.monitor("always (x <= 1)", tmp_path / "t.csv"), name("x"), blank()).lines[
        0
    ]
    assert len(line.get_ydata()) < 5000 and line.get_ydata().max() == 7


def test_a_graph_has_a_node_for_each_species_and_an_arrowhead_for_each_activation():
    ax = report.plot_graph(["a -> b", "b -| a", "b -> b", "c -| a"], blank())
    assert [text.get_text() for text in ax.texts] == ["a", "b", "c"]
    assert [type(patch).__name__ for patch in ax.patches].count("Polygon") == 2


def test_notebooks_get_the_verdict_with_users_text_as_text(refuted):
    shown = refuted._repr_html_()
    assert "Refuted" in shown and "<i id" not in shown and LABEL in unescape(shown)


def test_a_page_keeps_its_time_limit(refuted, monkeypatch):
    late = report.page(refuted, time_limit=0)
    assert "Refuted" in late and "<math" in late and "time limit" in late and "<img" not in late
    deadline = Deadline()
    monkeypatch.setattr("synth.report.figures.draw_scene", lambda *_, ax: deadline.interrupt())
    monkeypatch.setattr("synth.report.scenes.Scene.pipe", None)
    assert report.page(refuted, time_limit=deadline).count("<img") == 1


def test_a_discovery_shows_every_network(refuted):
    first = replace(refuted, extras={"edges": ["x -| x"]})
    second = replace(first, extras={"edges": ["x -> x"]}, parameters={"k": Fraction("1.375")})
    found = Discovery.of([first, second], graphs=2, generations=1)
    assert "x -> x" in unescape(found._repr_html_())
    best, other = unescape(report.page(found)).split("<h2>Network 2</h2>")
    assert "with edges: x -| x" in best and "k = 1.375" not in best
    assert all(part in other for part in ("with edges: x -> x", "k = 1.375", "x against time", "<math"))


@pytest.mark.parametrize(
    ("words", "images"),
    [(["reach", "p.toml"], 2), (["monitor", "always (x <= 1 or rate(y) > 0)", "t.csv"], 3)],
)
def test_commands_write_a_page(tmp_path, monkeypatch, words, images):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.toml").write_text(
        'horizon = 1\ninitial.x = [1, 2]\ndynamics.x = "-x"\ndefinitions.y = "x^2"'
    )
    (tmp_path / "t.csv").write_text("time,x,y\n0,0,1\n1,0.5,2\n")
    assert cli.run([*words, "--report", "r.html"]) == 0
    assert (tmp_path / "r.html").read_text(encoding="utf-8").count("<img") == images


# The page forbids scripts, so it is measured from a frame around it.
PROBE = """<iframe src="page.html" width="400" onload="
const page = this.contentDocument;
document.body.textContent = JSON.stringify({
  images: [...page.images].map(image => image.naturalWidth),
  injected: page.querySelectorAll('#odd, script').length,
  text: page.body.innerText,
  fraction: page.querySelector('mfrac').getBoundingClientRect().height,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
})"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(refuted, tmp_path):
    page = report.page(replace(refuted, extras={"edges": ["x -| x"]}))
    assert not re.search(r'(src|href)="(?!data:)', page)
    (tmp_path / "page.html").write_text(page, encoding="utf-8")
    (tmp_path / "probe.html").write_text(PROBE)
    flags = (
        "headless dump-dom allow-file-access-from-files disable-gpu no-first-run disable-sync disable-quic"
    )
    flags += " disable-background-networking disable-component-update" + " no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    done = subprocess.run(
        [*command, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    seen = json.loads(unescape(re.search("<body>(.*)</body>", done.stdout, re.DOTALL)[1]))
    assert len(seen["images"]) >= 4 and all(seen["images"])
    assert seen["injected"] == 0 and LABEL in seen["text"] and "Refuted" in seen["text"]
    assert seen["fraction"] > 25 and seen["overflow"] == 0


def test_a_python_float_is_not_spelt_out_but_json_keeps_its_digits():
    result = synth.verify(synth.example("infusion"), {"infusion": 5.1})
    assert "infusion  =  5.1 (as a float)" in str(result) and "5.0999999999999996447" in result.to_json()


def test_a_claim_for_all_time_shows_no_stand_in_for_infinity():
    result = synth.verify(synth.load(synth.example("infusion"), horizon=float("inf")), {"infusion": 5})
    assert result.verdict == "proved" and "e+280" not in str(result) + result.to_json()
    assert result.to_dict()["explanations"]["safe"]["truth"]["level <= 14"] == [[0, None, True]]
    assert synth.report.plot_truth(result, "safe", Figure().subplots()).get_xlim()[1] < 1000


def test_values_in_the_wrong_form_get_the_right_one():
    with pytest.raises(synth.InputError, match="a dict with the keys"):
        synth.verify(synth.example("infusion"), [5])
    with pytest.raises(synth.InputError, match=r"stlset\.monitor"):
        synth.monitor("x <= 1", {"time": [0], "x": [0]})
