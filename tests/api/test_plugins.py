"""A spec from outside the repository: as a folder, installed, and broken."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from tests.test_docs import blocks
from tests.user import OUTPUT, ROOT, only, scan_adapter

EMA_OUTPUT = "ema.scan.output"


def installed(user, name, source, distribution=None):
    """The environment in which `source` is a plug-in, as an installer leaves one."""
    distribution = distribution or f"{name}_plugin"
    user.write(f"site/{distribution}.py", source)
    info = f"site/{distribution}-1.dist-info"
    user.write(f"{info}/METADATA", f"Name: {distribution}\nVersion: 1\n")
    user.write(f"{info}/entry_points.txt", f"[seqconform.specs]\n{name} = {distribution}\n")
    return {"PYTHONPATH": f"{user.folder / 'site'}:{ROOT}"}


def test_the_manuals_spec_installs_and_gets_every_command(user, ema):
    assert len(ema.splitlines()) <= 100
    (user.folder / "ema_spec").rename(user.write("project/x", "").with_name("ema_spec"))
    user.write("project/pyproject.toml", blocks("docs/guides/write-a-spec.md", "toml")[0])
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target=site", "./project"], check=True)
    site = {"PYTHONPATH": f"{user.folder / 'site'}:{ROOT}"}

    assert "11 clauses" in user.run("clauses", "ema", **site).printed
    assert user.run("init", "ema.scan", **site).status == 0
    assert user.run("vectors", "ema.scan", "--out=vectors", **site).status == 0
    assert "is missing" in user.run("check", "vectors", ".", **site).printed
    right = user.run("grade", "right.py", "--out=out", "--jobs=2", **site)
    assert (right.status, "9 of 11 clauses passed, 2 skipped" in right.printed) == (0, True)
    (user.folder / "out").rename(user.folder / "right")

    wrong = user.run("grade", "wrong.py", "--out=out", "--spec=ema", **site)
    failure = wrong.results[EMA_OUTPUT]
    assert failure["counterexample"]["inputs"]["x"].startswith("[1,65,1]")
    assert wrong.results["ema.scan.sizes"]["echo_of"] == EMA_OUTPUT
    assert user.run(*shlex.split(failure["reproduce"][0])[1:], **site).status == 1
    assert user.run("compare", "right", "out").status == 1  # which needs no spec


@pytest.mark.parametrize("spread", ["--jobs=1", "--jobs=2", "--gateway=popen"])
def test_a_folder_is_graded_and_its_failure_can_be_repeated(user, ema, spread):
    ran = user.run("grade", "wrong.py", "--spec=ema_spec", "--out=out", spread, *only(EMA_OUTPUT))
    assert ran.statuses(EMA_OUTPUT) == ["fail"]
    for command in ran.results[EMA_OUTPUT]["reproduce"]:
        assert user.run(*shlex.split(command)[1:]).status == 1


def test_a_command_without_the_folder_says_how_to_give_it(user, ema):
    for command in (("grade", "right.py"), ("init", "ema.scan"), ("clauses", EMA_OUTPUT)):
        ran = user.run(*command)
        assert (ran.status, "give a spec's folder as --spec" in ran.printed) == (2, True)


def test_its_gradients_are_graded(user, ema):
    source = (user.folder / "right.py").read_text()
    source = source.replace("numpy as np", "torch as np").replace('"numpy"', '"torch"')
    options = (
        "--spec=./ema_spec/",
        "--profile=quick",
        *only("ema.scan.gradients", "ema.scan.training"),
    )
    assert user.grade(source, *options).status == 0
    assert user.grade(source.replace("] * state", "] * state.detach()"), *options).status == 1


@pytest.mark.parametrize("name", ["spec", "right", "my-spec"])
def test_a_folder_may_have_any_name_and_import_itself(user, ema, name):
    contract, checks = ema.split("# One check for each clause.")
    home = name if name.isidentifier() else "."
    user.write(f"specs/{name}/__init__.py", contract)
    user.write(f"specs/{name}/test_all.py", f"from {home} import *\n{checks}")
    user.write("adapter.py", "from right import *\nOPERATIONS = {'ema.scan': lambda *a: a[::2]}")
    ran = user.run("grade", "adapter.py", f"--spec=specs/{name}", "--out=out", *only(EMA_OUTPUT))
    replayed = user.run(*shlex.split(ran.results[EMA_OUTPUT]["reproduce"][0])[1:])
    assert (ran.status, replayed.status) == (1, 1)


@pytest.mark.slow
def test_gdn_is_a_plug_in_like_any_other(user):
    """Its own files, renamed and moved out of the repository, grade a kernel."""
    for file in [*ROOT.glob("spec/gdn/*.py"), *ROOT.glob("conformance/gdn/*.py")]:
        text = re.sub(r"seqconform\.(spec|conformance)\.gdn\b", "moved", file.read_text("utf-8"))
        user.write(f"moved/{file.name}", text.replace('"gdn', '"copy'))
    user.write("moved/__init__.py", "from moved.contract import ARCHITECTURE")
    source = "from seqconform.impls import reference\nFRAMEWORK = 'torch'\n"
    source += "OPERATIONS = {'copy.scan': reference.OPERATIONS['gdn.scan']}"
    ran = user.grade(source, "--spec=moved", "--profile=quick")
    assert (ran.status, "copy.scan conforms: 22 of 22 clauses" in ran.printed) == (0, True)


BREAKAGES = {
    "No module named 'absent'": ("import numpy as np", "import absent"),
    "SyntaxError": ("def scan(", "def scan(("),
    "SystemExit: 3": ("PART = ", "raise SystemExit(3)\nPART = "),
    "must define one seqconform.Spec, but defines 0": ("usual = ", "del SPEC\nusual = "),
    "there is no check of ema.scan.final-state": ('@sc.check("ema.scan.final-state", cases())', ""),
    "ema.scan.output has two checks": ('"ema.scan.final-state", c', '"ema.scan.output", c'),
    "did you mean ema.scan.split?": ('"ema.scan.split"', '"ema.scan.spilt"'),
    "are not a strategy; call what makes them": ('output", cases()', 'output", cases'),
    "the operation ema.scan is used, but": ("operations=(SCAN,)", "operations=()"),
    "ema.scan.output is listed 2 times": ('stated("scan.final-state"', 'stated("scan.output"'),
    "does not start with 'ema.'": ('Section("ema"', 'Section("other"'),
    "in a circle": ('"scan.output"})', '"scan.output", "scan.output": "scan.sizes"})'),
}


@pytest.mark.parametrize("message", BREAKAGES)
def test_a_broken_folder_gets_a_clear_error(user, ema, message):
    assert BREAKAGES[message][0] in ema
    user.write("broken.py", ema.replace(*BREAKAGES[message]))
    ran = user.call("clauses", "--spec=broken.py")
    assert (ran.status, ran.printed.count("\n")) == (2, 1)
    assert "cannot load the spec in broken.py" in ran.printed
    assert message in ran.printed


def test_a_folder_that_is_no_spec_or_takes_our_name_is_refused(user, ema):
    user.write("notes/readme.txt", "")
    user.write("mine.py", ema.replace('"ema', '"gdn'))
    assert "give a folder with an __init__.py" in user.call("clauses", "--spec=notes").printed
    assert "name of a built-in spec" in user.call("clauses", "--spec=mine.py").printed


def test_a_broken_plug_in_stops_no_other(user, ema):
    installed(user, "ema", ema)
    installed(user, "ema", ema, "second")
    installed(user, "misnamed", ema)
    site = installed(user, "bad", "import numpy\nnumpy.ones(2) @ numpy.ones(3)")
    ran = user.run("grade", "right.py", *only(EMA_OUTPUT), **site)
    assert ran.status == 0
    assert re.search(r"warning: cannot load the spec bad .*bad_plugin.py, line 2\)", ran.printed)
    assert "must have the spec's own name, ema" in ran.printed
    assert "the spec ema of ema_plugin has that name" in ran.printed

    both = scan_adapter() + "OPERATIONS['bad.scan'] = scan"
    assert user.grade(both, "--spec=prizma", *only(OUTPUT), **site).status == 0
    for needing_it in ((), ("--spec=bad",)):
        ran = user.grade(both, *needing_it, **site)
        assert ran.status == 2
        assert "ValueError: matmul" in ran.printed.partition("seqconform: ")[2]


def test_a_misspelt_spec_in_an_adapter_is_not_passed_over(user):
    ran = user.grade(scan_adapter() + "OPERATIONS['prisma.window'] = scan", "--spec=prizma")
    assert (ran.status, "unknown operation" in ran.printed) == (2, True)


def test_a_check_that_cannot_draw_is_an_error_and_the_others_run(user, ema):
    user.write("ema_spec/__init__.py", ema.replace("cases(shortest=2)", "cases(shortest='2')"))
    ran = user.run("grade", "right.py", "--spec=ema_spec", "--out=out", "--profile=quick")
    assert ran.statuses("ema.scan.split", "ema.scan.views") == ["error", "pass"]
    assert "the check itself could not run: TypeError" in ran.printed


MODEL_SPEC = """
import numpy as np, pydantic, seqconform as sc
from hypothesis import strategies as st

class Config(pydantic.BaseModel):
    width: int = 3

APPLY = sc.Method(
    name="apply", summary="x W", inputs=(sc.floats("x", "B width", ""),),
    outputs=(sc.floats("y", "B width", ""),),
)
MODEL = sc.Operation(
    name="dense.model", summary="A layer.", methods=(APPLY,),
    inputs=(sc.Value(name="config", kind="plain", meaning=""),
            sc.Value(name="weights", kind="arrays", meaning="")),
    outputs=(sc.Value(name="model", kind="opaque", meaning=""),),
)
SPEC = sc.Spec(
    name="dense", title="Dense", operations=[MODEL], config=Config,
    clauses=[sc.Section("dense", "All").stated("model.output", "y = x W", MODEL)],
    weight_layout=lambda config: {"W": sc.TensorSpec(shape=(config.width,) * 2)},
)

@sc.part_cases
def cases(pick, rng):
    width = pick(sc.sizes("width", [2, 5]))
    x = sc.normal(rng, (2, width), pick(st.floats(1, 2)))
    return {"x": x, "W": sc.normal(rng, (width, width))}

@sc.check("dense.model.output", cases())
def output(trial, inputs):
    x, w = inputs["x"], inputs["W"]
    found = trial.model({"width": len(w)}, {"W": w}).call("apply", x)
    trial.close("y", found, sc.Oracle(np.matmul, x, w), "B width")
"""
MODEL = """
from types import SimpleNamespace
FRAMEWORK = "numpy"
OPERATIONS = {"dense.model": lambda config, w: SimpleNamespace(apply=lambda x: x @ w["W"])}
"""


def test_a_spec_of_a_whole_model_is_graded_and_validates_checkpoints(user, ema):
    user.write("dense.py", MODEL_SPEC)
    assert user.grade(MODEL, "--spec=dense.py").status == 0
    wrong = user.grade(MODEL.replace('w["W"]', 'w["W"].T'), "--spec=dense.py")
    assert wrong.statuses("dense.model.output") == ["fail"]

    user.write("config.json", '{"width": 4}')
    safetensors.numpy.save_file({"W": np.ones((3, 3), "f")}, "w.safetensors")
    ran = user.run("validate", "dense.py", "--config=config.json", "--weights=w.safetensors")
    assert (ran.status, "misshapen: W" in ran.printed) == (1, True)
    ran = user.run("validate", "ema_spec", "--config=config.json")
    assert (ran.status, "has no config" in ran.printed) == (2, True)
