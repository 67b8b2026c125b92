import json
import math
import re
import shlex
import signal
import subprocess
import sys
import time
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import synth
from reach.model.ensemble import Run
from reach.model.system import Steps
from stlset.outcome import Counterexample, Outcome, Verdict
from synth import cli
from synth.calls.options import stopping
from synth.cli import progress
from synth.formats.numbers import exact_text, outward
from synth.formats.parameters import flattened, read_parameters

DECAY = """\
horizon = 1
initial = { x = [1, 2] }
constants = { limit = 1 }
parameters = { k = [0.1, 2] }
dynamics = { x = "-k*x" }
spec = { falls = "eventually (x <= limit)" }
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.toml").write_text(DECAY)
    (tmp_path / "trace.csv").write_text("time,x\n0,0\n1,2\n2,0\n")
    return lambda line, *more: (cli.run([*line.split(), *more]), *capsys.readouterr())


def test_help_and_refusals_do_not_import_jax(command):
    script = (
        "import sys; from synth import cli; cli.run(['--help']); light = 'numpy' not in sys.modules;"
        "sys.exit(not (light and cli.run(['verify', 'p.toml']) == 2 and 'jax' not in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_only_training_and_figures_import_the_heavy_libraries():
    modules = "cli.commands cli.files cli.progress calls.verification calls.tolerance calls.simulation"
    modules += " calls.monitoring certificates report.text report.pages answers.discovery"
    script = (
        "".join(f"import synth.{module}; " for module in modules.split()) + "import sys; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"jax", "matplotlib", "rich", "sympy", "filelock", "distributed"} & set(loaded.split())


def test_progress_shows_each_stage_at_once_and_never_falls_silent(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LONGEST_SILENCE", 0.1)
    shown = ""
    with progress.showing_progress(quiet=False) as say:
        for text in "Proving: 1 cell", "Proving: 2 cells", "Proved: 3 cells":
            say(text)
        assert [line[10:] for line in capsys.readouterr().err.splitlines()][-1] == "Proved: 3 cells"
        for _ in range(1000):
            if (shown := shown + capsys.readouterr().err).count("Proved: 3 cells") > 1:
                break
            time.sleep(0.01)
    assert shown.count("Proved: 3 cells") > 1


def test_an_example_is_a_problem_to_start_from(command):
    done = subprocess.run(
        [sys.executable, "-m", "synth", "example", "quadrotor"], capture_output=True, text=True
    )
    assert done.stdout == synth.example("quadrotor").read_text()
    assert "laub_loomis" in command("example")[1]


def test_verify_proves(command):
    code, out, err = command("verify p.toml --set k=1.1 --json")
    assert "Proved. Tightening" in err
    answer = json.loads(out, parse_float=Decimal)
    assert (code, answer["verdict"], answer["parameters"]) == (0, "proved", {"k": Decimal("1.1")})
    assert answer["robustness"][0] <= 1 - 2 * math.exp(-1.1) <= answer["robustness"][1]


def test_verify_refutes_and_its_result_is_a_parameters_file(command, tmp_path):
    code, out, _ = command("verify p.toml --set k=0.05 --json")
    answer = json.loads(out)
    assert code == 1 and answer["counterexample"]["initial"]["x"] * math.exp(-0.05) > 1
    (tmp_path / "r.json").write_text(out)
    code, out, _ = command("verify p.toml --parameters r.json")
    assert code == 1 and out.startswith("refuted") and "k = 0.05 is outside its range" in out


def test_a_time_limit_gives_unknown(command):
    code, out, _ = command("verify p.toml --set k=1.1 --json --time-limit 0")
    assert code == 3 and "time limit" in json.loads(out)["reason"]


def test_reach(command):
    code, out, _ = command("reach p.toml --set k=1 --json")
    answer = json.loads(out)
    lo, hi = answer["bounds"]["x"]["final"]
    assert (code, answer["complete"], answer["reached"]) == (0, True, 1)
    assert 0.3 < lo <= 1 / math.e and 2 / math.e <= hi < 0.8


def test_simulate_prints_csv_that_a_spreadsheet_will_not_run(command):
    code, out, _ = command(
        "simulate p.toml --set k=1 --set x=3 --horizon 0.9 --points 4 --column=-x --column min(x,k)"
    )
    heading, *rows = out.splitlines()
    assert (code, heading) == (0, 'time,(-x),"min(x,k)"')
    assert [row.split(",")[0] for row in rows] == ["0.0", "0.3", "0.6", "0.9"]
    assert float(rows[-1].split(",")[1]) == pytest.approx(-3 * math.exp(-0.9))


def test_simulate_keeps_the_rows_before_a_blow_up(command, tmp_path):
    (tmp_path / "p.toml").write_text(DECAY.replace("-k*x", "k*x^2"))
    code, out, err = command("simulate p.toml --set k=1 --points 3")
    assert (code, len(out.splitlines())) == (3, 3) and "t = 0.666667" in err


def test_monitor(command, tmp_path):
    code, out, _ = command("monitor --json --set top=1.5 --signal s.csv", "always (x <= top)", "trace.csv")
    answer = json.loads(out)
    assert (code, answer["verdict"], answer["time"]) == (1, "violated", 1)
    assert answer["robustness"] == pytest.approx([-0.5, -0.5])
    assert np.loadtxt(tmp_path / "s.csv", delimiter=",", skiprows=1)[-1] == pytest.approx([2, 1.5, 1.5])
    assert command("monitor", "always[0,5] (x <= 3)", "trace.csv")[0] == 3
    assert command("monitor --hold", "always[0,5] (x <= 3)", "trace.csv")[0] == 0


def test_init_writes_a_problem_that_loads_and_overwrites_nothing(command, tmp_path):
    pytest.importorskip("antimony")
    (tmp_path / "cell.ant").write_text("S = 1; k = 3; S -> ; k*S")
    (tmp_path / "jobs").mkdir()
    assert command("init cell.ant --out jobs/new.toml")[0] == 0
    assert synth.load("jobs/new.toml").claims[0].ensemble.system.states == ["S"]
    assert command("init cell.ant --out p.toml")[0] == 2 and (tmp_path / "p.toml").read_text() == DECAY


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("verify p.toml", "p.toml, line 4, parameters.k: No value is given for k"),
        ("verify p.toml --set K=1", "Did you mean 'k'"),
        ("verify p.toml --set k=1,5", "Write one number"),
        ("verify p.toml --set k", "NAME=VALUE"),
        ("verify p.toml --set k=1 --gap nan", "gap"),
        ("verify p.toml --set k=1 --tolerance 5", "5%"),
        ("verify p.toml --set k=1 --time-limit -1", "time limit"),
        ("verify p.toml --parameters trace.csv", "trace.csv, line 1: This is not JSON"),
        ("verify p.toml --set k=1 --report p.toml", "must not overwrite"),
        ("solve p.toml --report nowhere/r.html", "folder is missing"),
        ("solve absent.toml", "No such file"),
        ("discover p.toml", "no [network]"),
        ("simulate p.toml --set k=1 --column y", "'y' is not defined"),
        ("simulate p.toml --set k=1 --scenario s", "no scenario 's'"),
        ("simulate cell.xml", "--horizon"),
        (
            "simulate p.toml --set k=1 --points 10000000 --column x --column -x --column 2*x --column t",
            "at most",
        ),
        ("monitor p.toml x<=1", "formula first"),
        ("check p.toml", "not a certificate"),
        ("example quadroter", "Did you mean 'quadrotor'"),
    ],
)
def test_bad_input_gets_one_message_and_code_2(command, line, words):
    code, out, err = command(line)
    assert (code, out, err.count("\n")) == (2, "", 1) and words in err


def test_a_misused_option_is_bad_input_and_an_abort_no_verdict(command, monkeypatch):
    code, _, err = command("verify p.toml --seed one")
    assert code == 2 and "'one' is not a valid integer" in err
    monkeypatch.setattr("synth.cli.jobs.given", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    assert command("verify p.toml")[0] == 130


def test_calls_take_a_path_and_name_a_bad_option(command):
    assert "simulate" in dir(synth)
    assert synth.simulate("p.toml", {"k": 1}, points=3)["time"].size == 3
    for call, option in (
        (synth.simulate, {"points": 2.5}),
        (synth.verify, {"seed": 1.5}),
        (synth.reach, {"gap": "1"}),
        (synth.solve, {"time_limit": "1"}),
    ):
        with pytest.raises(synth.InputError, match=next(iter(option)).replace("_", " ")):
            call("p.toml", **option)


def test_a_crash_does_not_look_like_a_verdict(command, monkeypatch):
    monkeypatch.setattr("synth.calls.verification.complete", lambda *_: 1 / 0)
    assert command("verify p.toml")[0] == 4


def test_the_first_ctrl_c_ends_the_search_and_the_second_the_program():
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), stopping(None) as deadline:
        signal.raise_signal(signal.SIGINT)
        assert deadline.passed
        signal.raise_signal(signal.SIGINT)
    assert deadline.interrupted and signal.signal(signal.SIGINT, outer) is signal.default_int_handler


def test_json_has_every_key_and_every_digit(tmp_path):
    problem = synth.Problem(
        horizon=1,
        initial={"x": [0, 1]},
        parameters={"a": [0, 1], "b": [0, 1], "c": [0, 1]},
        disturbances={"w": [0, 1]},
        dynamics={"x": "a*b*c + w"},
        scenarios={"s": {"constants": {"a": [2, 3]}}},
    )
    run = Run({"x": Fraction(1, 4), "s.a": Fraction(2)}, {"w": Steps([0, 0.5], [1, 0])})
    outcome = Outcome(Verdict.REFUTED, (-math.inf, -1.0), {}, counterexample=Counterexample("s", "r", run))
    values = {"a": Fraction(1, 10), "b": Fraction(0.1), "c": Fraction(1, 3)}
    result = synth.Result(outcome, values, problem, {"edges": ["a -> b"]})
    answer = result.to_dict()
    assert (answer["robustness"], answer["reason"], answer["edges"]) == ([None, -1], None, ["a -> b"])
    assert answer["counterexample"].pop("jumps") == []
    assert answer["counterexample"] == {
        "scenario": "s",
        "requirement": "r",
        "initial": {"x": 0.25},
        "constants": {"a": 2},
        "disturbances": {"w": {"times": [0, 0.5], "values": [1, 0]}},
    }
    (tmp_path / "r.json").write_text(result.to_json())
    assert read_parameters(tmp_path / "r.json") == values


def test_pytrees_give_parameters_by_name(tmp_path):
    assert flattened({"w": np.array([[0.1, 2]]), "b": 1}) == {"w_0_0": Fraction(0.1), "w_0_1": 2, "b": 1}
    (tmp_path / "w.json").write_text('{"parameters": {"w": [[0.1, 2]]}}')
    assert read_parameters(tmp_path / "w.json") == {"w_0_0": Fraction(1, 10), "w_0_1": 2}


def test_printed_bounds_are_rounded_outward():
    assert outward((0.12349, 0.12351)) == "[0.1234, 0.1236]"
    assert outward((-math.inf, -1.00001e-20)) == "[-inf, -1e-20]"
    assert [exact_text(Fraction(text)) for text in ("1200", "-1e-30", "2/3")] == ["1200", "-1e-30", "2/3"]


def test_the_session_in_the_manual(command, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
    for line in re.search("```sh\n(.*?)```", manual, re.DOTALL)[1].splitlines():
        line, _, target = line.partition(" > ")
        code, out, _ = command("", *shlex.split(line)[1:])
        assert code == 0
        (tmp_path / (target or "printed")).write_text(out)
    assert float(out.splitlines()[-1].split(",")[1]) >= 0.9
    assert "The margin during training" in (tmp_path / "quadrotor.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("solve mine", "Did you mean mine.toml?"),
        ("solve laub_loomis", "stlsynth example laub_loomis > laub_loomis.toml"),
        ("verify mine.toml --set infusion=5 other=1", "a --set of its own"),
        ("verify mine.toml --set infusion=5,other=1", "a --set of its own"),
        ("monitor mine.toml mine.toml", "one formula in quotes"),
    ],
)
def test_a_newcomers_slips_get_their_cure(arguments, advice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_bytes(synth.example("infusion").read_bytes())
    assert cli.run(arguments.split()) == 2
    assert advice in capsys.readouterr().err
