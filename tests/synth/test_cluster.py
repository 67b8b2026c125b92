"""A real scheduler and worker processes, all on loopback, give the answers of this machine alone."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import synth
from reach.pool import spread
from reach.simulation.grid import Grid
from stlset.proving import prove_infeasible
from synth import cli, cluster
from synth.networks.section import read_network
from synth.networks.training import GraphTrainer
from synth.solving import METHODS
from synth.solving.objective import Objective
from synth.solving.stages import StagedTraining
from synth.solving.state import SearchState
from synth.training import Schedule

distributed = pytest.importorskip("distributed")

PROBLEM = synth.Problem(
    horizon=2,
    initial={"x": ["0.5", 2]},
    dynamics={"x": "-x"},
    spec={"passes": "eventually[0,1.9] always[0,0.02] (0.4 <= x <= 0.45)"},
)
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def from_the_manual(command, address=""):
    """The words of a command on the cluster page, for one worker on loopback and any free port."""
    manual = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text(encoding="utf-8")
    line = re.search(f"^{command} .*", manual, re.MULTILINE)[0].replace("tcp://10.0.0.1:8786", address)
    line = (
        line.replace("10.0.0.1", "127.0.0.1").replace("port 8786", "port 0").replace("workers 8", "workers 1")
    )
    assert set(re.findall(r"(?:\d+\.){3}\d+", line)) == {"127.0.0.1"}
    return shlex.split(line, comments=True)


@contextmanager
def running(folder, workers):
    """The address and the processes, of which the scheduler is the first."""
    processes, file = [], folder / "scheduler.json"

    def start(words, *more):
        command = [sys.executable, "-m", *words, *LOOPBACK, *more]
        processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))

    try:
        start(from_the_manual("dask scheduler"), "--scheduler-file", file)
        while not (file.exists() and file.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        for _ in range(workers):
            start(from_the_manual("dask worker", address), "--no-nanny", "--local-directory", folder)
        with distributed.Client(address, set_as_default=False) as client:
            while len(client.nthreads()) < workers:
                assert all(process.poll() is None for process in processes)
                time.sleep(0.05)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("cluster"), 2) as found:
        yield found


def test_commands_answer_as_they_do_locally(shared, tmp_path, capsys):
    problem, proof = tmp_path / "p.toml", tmp_path / "proof.json"
    problem.write_text(PROBLEM.to_toml())
    for command in f"verify {problem} --gap 1 --certificate {proof}", f"check {proof}", f"reach {problem}":
        answers = []
        for more in [], ["--cluster", shared[0]]:
            assert cli.run([*command.split(), "--json", *more]) == 0
            answers.append(capsys.readouterr().out)
        assert answers[0] == answers[1]


def test_a_paving_is_the_same_on_the_workers(shared, tmp_path, capsys, monkeypatch):
    file, proof = tmp_path / "p.toml", tmp_path / "proof.json"
    sections = {"parameters": {"k": [-2, 3]}, "disturbances": {"w": [-0.5, 0.5]}, "initial": {"x": [0, 0.1]}}
    problem = synth.Problem(horizon=1, dynamics={"x": "k + w"}, spec="always (abs(x) <= 1)", **sections)
    file.write_text(problem.to_toml())
    fetched, answer = [], cluster._Cluster.answer
    monkeypatch.setattr(cluster._Cluster, "answer", lambda *a: fetched.append(answer(*a)) or fetched[-1])
    for command in f"explore {file} --width 0.1 --certificate {proof}", f"check {proof}":
        answers = []
        for more in [], ["--cluster", shared[0]]:
            fetched.clear()
            assert cli.run([*command.split(), "--json", *more]) == 0
            answers.append(capsys.readouterr().out)
        assert answers[0] == answers[1]
        assert len(fetched) > 2 and None not in fetched

    tight = problem.changed(spec="always (abs(x) <= 0.3)")
    with cluster.connected(shared[0]):
        remote = prove_infeasible(tight.claims, tight.parameters)
    assert remote.verdict == "infeasible"
    assert remote == prove_infeasible(tight.claims, tight.parameters)


def test_the_command_in_the_manual(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("problem.toml").write_text(PROBLEM.changed(spec={"passes": "always (x <= 3)"}).to_toml())
    assert cli.run(from_the_manual("stlsynth", shared[0])[1:]) == 0


def test_jobs_run_on_the_workers_and_their_errors_come_back(shared):
    address, processes = shared
    with cluster.connected(address):
        assert set(spread(os.getpid, [()] * 8)) <= {process.pid for process in processes[1:]}
        with pytest.raises(synth.InputError, match="no example"):
            spread(synth.example, [("missing",)])
    assert spread(os.getpid, [()]) == [os.getpid()]


def candidates(random):
    problem = PROBLEM.changed(dynamics={"x": "-k*x"}, parameters={"k": [0.1, 2]})
    state = SearchState([], grids=[Grid(np.linspace(0, 2, 11))])
    trainer = StagedTraining(Objective(problem), METHODS["default"], state, 0).trainer
    return trainer, trainer.start(trainer.space.draw(random, 40), random)


def graphs(random):
    network = read_network(PROBLEM.changed(dynamics=None, network={"rates": [0.1, 2]}))
    graph_trainer = GraphTrainer(network, METHODS["default"].settings, 16)
    return graph_trainer.trainer, graph_trainer.start(
        [(), network.allowed[:1]] * 20, graph_trainer.space.draw(random, 40), random
    )


@pytest.mark.parametrize("make", [candidates, graphs])
def test_the_workers_train_as_this_machine_does(make, shared, monkeypatch):
    trainer, population = make(np.random.default_rng(0))
    local, _ = trainer.train(population, np.random.default_rng(1), Schedule(3, (0.1, 0.1)))
    monkeypatch.delattr(trainer, "_program")
    with cluster.connected(shared[0]):
        remote, _ = trainer.train(population, np.random.default_rng(1), Schedule(3, (0.1, 0.1)))
    assert (remote.measured != population.measured).any()
    assert remote.measured.tolist() == local.measured.tolist()


def test_workers_of_another_release_are_refused(shared, monkeypatch):
    monkeypatch.setattr(cluster, "version", lambda _: "99")
    with cluster.connected(shared[0]), pytest.raises(synth.InputError, match="Install 99"):
        synth.verify(PROBLEM)


def test_a_worker_may_be_killed_midway(shared, caplog):
    address, processes = shared
    with cluster.connected(address):
        killed = []

        def kill(text):
            if not killed and "cells" in text:
                killed.append(threading.Timer(0.02, processes[1].kill))
                killed[0].start()

        remote = synth.verify(PROBLEM, gap=1, progress=kill)
        assert killed and processes[1].wait(timeout=30) is not None
        assert set(spread(os.getpid, [()] * 4)) == {processes[2].pid}
    assert remote.verdict == "proved"
    assert remote.outcome == synth.verify(PROBLEM, gap=1).outcome
    assert "was lost" not in caplog.text


@pytest.mark.parametrize("victim", [0, 1], ids=["scheduler", "last worker"])
def test_work_goes_on_here_when_the_cluster_is_lost(victim, tmp_path, caplog):
    with running(tmp_path, 1) as (address, processes), cluster.connected(address, patience=1):
        processes[victim].kill()
        processes[victim].wait()
        assert spread(os.getpid, [()] * 3) == [os.getpid()] * 3
    assert "was lost" in caplog.text


@pytest.mark.parametrize("victim", [0, 1], ids=["scheduler", "worker"])
def test_a_frozen_cluster_does_not_outlast_the_time_limit(victim, tmp_path):
    with running(tmp_path, 1) as (address, processes), cluster.connected(address, patience=600):
        processes[victim].send_signal(signal.SIGSTOP)
        result = synth.verify(PROBLEM, time_limit=0.3)
    assert result.verdict == "unknown" and "time limit" in result.reason


def test_a_cluster_without_workers_is_refused(tmp_path):
    with running(tmp_path, 0) as (address, _), pytest.raises(synth.InputError, match="no workers"):
        cluster.connected(address, patience=1).__enter__()


def test_a_wrong_address_is_refused():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        for address, words in (
            (place, "No scheduler"),
            (f"nonsense://{place}", "cannot be used"),
            (" ", "no add"),
        ):
            with pytest.raises(synth.InputError, match=words):
                cluster.connected(address, patience=0.3).__enter__()


def test_a_job_may_spread_jobs_of_its_own():
    assert spread(spread, [(abs, [(-1,), (-2,)])] * 20) == [[1, 2]] * 20
