"""No run replaces what it reads, a stranger's file, an edited one, or a proof with something weaker."""

import itertools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import synth
from synth import cli
from synth.formats.atomic import write_atomically
from synth.formats.outputs import check_output
from synth.formats.run_folder import DISCOVER_RESULTS, RESULT, opened

FILES = {
    "p.toml": """model = "decay.ant"
observations = "seen.csv"
horizon = 2
parameters = { k = [0.1, 4] }
spec = { falls = "eventually (x <= 0.5)" }
scenarios.other.observations = "other.csv"
""",
    "decay.ant": "J: x -> ; k*x; k = 1; x = 1\n",
    "seen.csv": "time,x\n0,1\n1,0.37\n",
    "other.csv": "time,x\n0,1\n2,0.14\n",
    "values.json": '{"k": 1}',
    "notes.txt": "A stranger's.",
}
COMMAND = [sys.executable, "-m", "synth"]
MONITOR = [*COMMAND, "monitor", "always (x <= 2)", "seen.csv"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    yield
    assert {name: Path(name).read_text() for name in FILES} == FILES


def result(verdict, lower=None, k=1):
    return json.dumps({"verdict": verdict, "robustness": [lower, 1], "parameters": {"k": k}})


def save(texts, identity="search", cut_short=False):
    with opened("run", DISCOVER_RESULTS, identity, []) as folder:
        return folder.save_results(texts, cut_short)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("verify p.toml --parameters values.json", "--report --certificate --export"),
        ("solve p.toml --start-from values.json", "--report --certificate --export"),
        ("discover p.toml --start-from values.json", "--report --certificate --export"),
        ("reach p.toml --parameters values.json --set x=2", "--report"),
    ],
)
def test_no_option_replaces_an_input_under_any_name(words, options, capsys):
    pytest.importorskip("antimony")
    Path("soft").symlink_to("decay.ant")
    Path("hard").hardlink_to("seen.csv")
    for option, target in itertools.product(options.split(), [*FILES, "soft", "hard"]):
        assert cli.run([*words.split(), option, target]) == 2
        assert ("no earlier" if target == "notes.txt" else "reads that file") in capsys.readouterr().err


def test_the_monitor_replaces_its_own_outputs_but_not_one_that_it_reads():
    words = [*MONITOR[3:], "--signal", "s.csv", "--report", "r.html"]
    assert cli.run(words) == cli.run(words) == 0
    assert cli.run(["monitor", "lower >= 0", "s.csv", "--signal", "s.csv"]) == 2
    assert cli.run([*MONITOR[3:], "--signal", "twice", "--report", "twice"]) == 2


@pytest.mark.parametrize(
    ("written", "encoding"),
    [("sub/part.xml", "utf-8"), ("sub/part.xml", "utf-16"), ("sub\\part.xml", "utf-8")],
)
def test_an_export_that_a_model_includes_is_an_input(written, encoding):
    pytest.importorskip("antimony")
    part = synth.Problem(horizon=1, initial={"x": 1}, dynamics={"x": "-x"})
    write_atomically(Path("sub/part.xml"), synth.sbml.export(part).encode())
    Path("middle.ant").write_text(f'import "{written}"', encoding)
    Path("top.ant").write_text('import "middle.ant"\nmodel *top()\ny = 1; y\' = -y\nend')
    with pytest.raises(synth.InputError, match="reads that file"):
        check_output(Path("sub/part.xml"), "export", synth.load("top.ant", horizon=1).files)


def test_python_calls_keep_inputs_too():
    pytest.importorskip("antimony")
    found = synth.verify(synth.load("p.toml").changed(horizon=3), {"k": 1})
    for target in "p.toml", "decay.ant", "seen.csv", "other.csv":
        with pytest.raises(synth.InputError, match="reads that file"):
            synth.certificates.save(found, target)
    for _ in range(2):
        synth.certificates.save(found, "proof.json")
    Path("m.xml").write_text(synth.sbml.export(found.problem, found.parameters))
    check_output(Path("m.xml"), "export", [])
    Path(RESULT).write_text(found.to_json())
    with pytest.raises(synth.InputError, match="reads that file"):
        synth.solve("p.toml", start_from=RESULT, out=".")


def test_outputs_may_go_into_the_folder_that_the_run_makes():
    pytest.importorskip("antimony")
    solve = ["solve", "p.toml", "--time-limit", "0", "--out", "new/run"]
    for taken in "new/run/result.json", "new/run/checkpoint.npz", "new/run", "new":
        assert cli.run([*solve, "--report", taken]) == 2
    assert cli.run([*solve, "--report", "new/run/r.html", "--export", "new/m.xml"]) == 3
    assert "Unknown" in Path("new/run/r.html").read_text(encoding="utf-8")
    Path("new/m.xml").write_text(earlier := Path("new/m.xml").read_text() + "<!-- proved -->")
    assert cli.run([*solve, "--export", "new/m.xml"]) == 3 and Path("new/m.xml").read_text() == earlier


@pytest.mark.parametrize("name", DISCOVER_RESULTS)
def test_a_folder_refuses_a_strangers_file_and_an_edited_one(name):
    write_atomically(Path("run", name), b"mine")
    with pytest.raises(synth.InputError, match="not from this search"):
        save({RESULT: result("unknown")})
    Path("run", name).unlink()
    save({name: "ours", RESULT: result("unknown")})
    Path("run", name).write_text("edited")
    with pytest.raises(synth.InputError, match="has been edited"):
        save({RESULT: result("unknown")})
    assert Path("run", name).read_text() == "edited"


@pytest.mark.parametrize(
    ("new", "cut_short", "replaced"),
    [
        (result("unknown"), True, False),
        (result("unknown", k=2), False, False),
        (result("proved", 0.1), False, False),
        (result("proved", 0.1, k=2), True, False),
        (result("proved", 0.1, k=2), False, True),
        (result("proved", 0.9), True, True),
    ],
)
def test_a_proof_gives_way_only_to_a_better_one(new, cut_short, replaced):
    save({RESULT: (old := result("proved", 0.5)), "network_2.toml": "runner-up"})
    assert save({RESULT: new}, cut_short=cut_short) == replaced
    assert Path("run", RESULT).read_text() == (new if replaced else old)
    assert Path("run/network_2.toml").exists() != replaced


def test_results_of_another_search_and_edits_during_a_run_are_set_aside():
    save({RESULT: (old := result("proved", 0.5))})
    with opened("run", DISCOVER_RESULTS, "another search", []) as folder:
        Path("run/network.toml").write_text("mine")
        folder.save_results({RESULT: result("unknown"), "network.toml": "ours"}, False)
    assert (Path("run/result.old1.json").read_text(), Path("run/network.old1.toml").read_text()) == (
        old,
        "mine",
    )


def test_a_folder_without_a_manifest_resumes_and_loses_nothing():
    with opened("run", DISCOVER_RESULTS, "search", []) as folder:
        folder.save_checkpoint({"steps": 3}, {})
    Path("run/.stlsynth.json").unlink()
    Path("run", RESULT).write_text(result("proved", 0.5))
    Path("run/network.toml").write_text("perhaps edited")
    with opened("run", DISCOVER_RESULTS, "search", []) as folder:
        assert folder.resume(lambda record, _: record["steps"]) == 3
    assert not save({RESULT: result("unknown")})
    assert save({RESULT: result("proved", 0.5), "network.toml": "ours"})
    assert [path.read_text() for path in Path("run").glob("*.old*")] == ["perhaps edited"]


def test_one_run_uses_a_folder_at_a_time():
    with opened("run", DISCOVER_RESULTS, "search", []), pytest.raises(synth.InputError, match="Another run"):
        save({RESULT: result("unknown")})
    assert save({RESULT: result("unknown")})


def test_writers_of_one_file_do_not_break_each_other_or_its_link():
    Path("link").symlink_to("file")
    contents = [bytes([i]) * 100_000 for i in range(16)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write_atomically, itertools.repeat(Path("link")), contents))
    assert Path("link").is_symlink() and Path("file").read_bytes() in contents and not [*Path().glob(".*")]


@pytest.mark.parametrize(
    ("closed", "words", "code"),
    [("stdout", ["--signal", "s.csv"], 141), ("stderr", ["--set", "unused=1"], 2)],
)
def test_a_closed_pipe_is_no_verdict_and_loses_no_file(closed, words, code):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*MONITOR, *words], **{closed: writer})
    os.close(writer)
    assert (done.returncode, Path("s.csv").exists()) == (code, closed == "stdout")


def test_a_damaged_entry_of_the_cache_heals(tmp_path):
    script = """
from pathlib import Path
from synth.cli.jax_cache import cache_compiled_code
cache_compiled_code()
import jax
def run():
    jax.clear_caches()
    assert jax.jit(lambda x: 2 * x)(2.0) == 4
    return list(Path("cache").glob("jit__lambda*-cache"))
(entry,) = run()
entry.write_bytes(entry.read_bytes()[:50])
assert run() == [entry] and entry.stat().st_size > 50
"""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "Error reading" not in done.stderr
