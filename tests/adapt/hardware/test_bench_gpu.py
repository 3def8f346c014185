from pathlib import Path

import pytest
import torch

from uda.adapt.methods import daln


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])


def test_the_cpu_form_checks_and_times_everything(capsys):
    from bench.gpu.__main__ import main

    assert main(["--device", "cpu"]) == 0
    report = capsys.readouterr().out
    assert report.count("| ok |") == 10
    assert all(f"| {row}" in report for row in ("Frozen pass", "`daln` recipe", "Prediction"))
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("kind", "sign"), [("cuda", 1), ("mps", -1)])
def test_the_checks_fail_for_a_device_that_computes_wrongly(kind, sign, pretend, monkeypatch):
    from bench.gpu.checks import checks
    from bench.gpu.workload import TINY, Workload

    norm = daln.polar_nuclear_norm
    monkeypatch.setattr(daln, "polar_nuclear_norm", lambda matrix: sign * norm(matrix))
    monkeypatch.setattr(Workload, "predictor", None)
    with pretend(kind):
        failed = [check.name for check in checks(Workload(TINY, torch.device(kind))) if not check.passed]
    assert failed[:1] == ["Two steps of `daln` on a head"] * (sign < 0)
