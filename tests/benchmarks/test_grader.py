"""The grader's own time is that of the real command."""

import pytest
import torch

from benchmarks import grader
from benchmarks.case import Setup

SMOKE = Setup(torch.device("cpu"), False, True, ())


@pytest.fixture(autouse=True)
def reports(monkeypatch, tmp_path):
    monkeypatch.setattr(grader, "_REPORTS", tmp_path)
    return tmp_path


def test_the_tutorials_scan_is_graded_and_timed(reports):
    (claim,) = grader.of_the_tutorials_scan("scan", SMOKE, None)
    assert (claim.limit, claim.measured > 0) == (10, True)
    assert "prizma.delta_scan" in (reports / "scan/report.md").read_text("utf-8")


def test_the_clock_stops_at_the_first_red_line():
    assert 0 < grader.first_red_line("prizma_keys_in_float16", patience=500) < 500
