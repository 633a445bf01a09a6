"""Input past a limit gets a quick, short answer, and a terminal never changes the exit status."""

import os
import subprocess
import time

import pytest

from seqconform.conformance.checkpoints.user_model import _read_rows
from seqconform.conformance.commands import validate
from seqconform.conformance.commands.app import app
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import read_table
from tests.user import OUTPUT, SEQCONFORM, only, scan_adapter

DEEP, LONG = "nested deeper than the limit of 32", "d_model has more than 40 digits"
PAST_A_LIMIT = {
    "dotted key": ("toml", "a." * 40_000 + "a = 1", 2, DEEP),
    "quoted parts": ("toml", "\"=\" . '#'." * 20_000 + "a = 1", 2, DEEP),
    "table header": ("toml", "[" + "a." * 40_000 + "a]", 2, DEEP),
    "after a string": ("toml", 'x = { y = """\n#""", ' + "a." * 40_000 + "a = 1 }", 2, DEEP),
    "inline tables": ("toml", "x = " + "{ a.a.a.a.a = " * 100 + "1" + "}" * 100, 2, DEEP),
    "arrays": ("json", '{"a": ' + "[" * 50_000 + "]" * 50_000 + "}", 2, DEEP),
    "3,001 digits": ("json", '{"d_model": 1' + "0" * 3000 + "}", 2, LONG),
    "hexadecimal": ("toml", "d_model = 0x" + "f" * 500_000, 2, LONG),
    "9,000 digits": ("toml", "d_model = " + "9" * 9000, 2, "thousands of digits"),
    "65 bits": ("toml", f"vocab = {2**64}", 1, "vocab: it does not fit a 64-bit integer"),
    "a huge float": ("toml", "vocab = 1e300", 1, "vocab: Input should be a valid integer"),
    "many layers": ("toml", "n_layers = 1_000_000_000", 1, "less than or equal to 1024"),
}


@pytest.mark.parametrize("arch", ["prisme", "prizma"])
@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_config_past_a_limit(user, arch, name):
    suffix, text, status, message = PAST_A_LIMIT[name]
    started = time.process_time()
    ran = user.call("validate", arch, "--config", user.write(f"config.{suffix}", text))
    assert (ran.status, message in ran.printed, len(ran.printed) < 500) == (status, True, True)
    assert time.process_time() - started < 3


def test_dots_in_text_and_in_numbers_are_no_key(user):
    dots = "a." * 50
    text = f'# {dots}\na = \'{dots}\'\nb = """\n\\"""{dots}"""\nc = [{"0.5," * 50}]'
    assert read_table(user.write("x.toml", text)) == {"a": dots, "b": f'"""{dots}', "c": [0.5] * 50}


def test_a_gap_in_a_row_of_tokens_is_not_closed_in_silence(user):
    assert _read_rows(user.write("x.csv", "1, 2,3\r\n4 5,,\r\n,,")) == [[1, 2, 3], [4, 5]]
    with pytest.raises(CannotGrade, match="line 2 holds an empty cell"):
        _read_rows(user.write("x.csv", "1,2,3\n4,,5"))


def test_a_range_of_any_length_can_be_supported(user):
    source = scan_adapter() + "SUPPORTS = {'prizma.delta_scan': {'T': range(1, 10**30)}}"
    assert user.grade(source, *only("prizma.delta-scan.sizes"), "--profile=quick").status == 0


def test_an_ascii_terminal_changes_no_verdict(user):
    ascii_only = {"PYTHONIOENCODING": "ascii", "LC_ALL": "C", "PYTHONUTF8": "0", "COLUMNS": "30"}
    ran = user.grade(scan_adapter("print('β')"), *only(OUTPUT), "--profile=quick", **ascii_only)
    assert (ran.status, ran.statuses(OUTPUT)) == (0, ["pass"])
    ran = user.run("clauses", "prisme", **ascii_only)
    assert (ran.status, "\\u03b7" in ran.printed) == (0, True)
    assert user.run("grade", "--help", **ascii_only).status == 0


@pytest.mark.parametrize(("arguments", "status"), [(["clauses"], 0), (["init", "nothing"], 2)])
def test_a_closed_pipe_changes_no_status(arguments, status):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        assert subprocess.call([SEQCONFORM, *arguments], stdout=pipe, stderr=pipe) == status


@pytest.mark.parametrize("error", [SystemExit(0), KeyError("x")])
def test_an_unexpected_exception_is_no_verdict(monkeypatch, capsys, error):
    def read_config(*_):
        raise error

    monkeypatch.setattr(validate, "read_config", read_config)
    with pytest.raises(SystemExit) as ended:
        app(["validate", "prizma", "--config=x.toml"])
    assert (ended.value.code, "there is no verdict" in capsys.readouterr().err) == (2, True)
