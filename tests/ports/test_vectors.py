"""`vectors` and `check`, as a porter uses them."""

import json
import shutil
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from evidence.vectors import VectorSet, first_failure
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.suites.catalog import Catalog
from seqconform.conformance.vectors.manifest import read_manifest
from seqconform.conformance.vectors.writing import make_vectors, write_vectors
from tests.gdn.test_grading import KERNEL
from tests.test_docs import blocks
from tests.user import OUTPUT, ROOT, User, only, scan_adapter

CATALOG = Catalog()
GDN_OUTPUT, FIRST = "gdn.scan.output", "gdn.scan.output-000.safetensors"


@pytest.fixture(scope="module")
def ported(tmp_path_factory):
    """The manual's steps, on a right kernel."""
    user = User(tmp_path_factory.mktemp("ported"))
    user.write("my_kernels.py", KERNEL)
    user.write("run_vectors.py", blocks("docs/guides/port.md", "python")[0])
    assert user.run("vectors", "gdn.scan", "--out=vectors").status == 0
    subprocess.run([sys.executable, "run_vectors.py"], cwd=user.folder, check=True)
    return user.folder


@pytest.fixture
def check(user, ported):
    shutil.copytree(ported / "outputs", "outputs")
    return lambda *more: user.call("check", ported / "vectors", "outputs", "--out=out", *more)


@pytest.mark.slow
def test_a_default_set_is_small_and_meets_its_schema(ported):
    assert sum(file.stat().st_size for file in (ported / "vectors").iterdir()) < 20e6
    manifest = json.loads((ported / "vectors/manifest.json").read_bytes())
    jsonschema.validate(manifest, json.loads((ROOT / "spec/schemas/manifest.json").read_bytes()))
    for case in manifest["cases"]:
        with safe_open(ported / "vectors" / case["file"], "numpy") as file:
            inputs = {f"inputs.{each.name}" for each in Specs().operations["gdn.scan"].inputs}
            assert set(file.keys()) == inputs | {f"expected.{name}" for name in case["limits"]}
            assert json.loads(file.metadata()["seqconform.vector"]) == case


def test_right_outputs_pass_just_what_vectors_can_show(check, user):
    ran = check()
    assert (ran.status, "conforms with limits: 10 of 22 clauses passed" in ran.printed) == (0, True)
    for name in ("causal", "split", "gradients", "views", "inputs-unchanged", "independent-calls"):
        assert ran.results[f"gdn.scan.{name}"]["message"] == "these vectors cannot show it"
    assert user.call("compare", "out", "out").status == 0


def test_a_wrong_kernel_gets_its_clause_and_its_smallest_file(user, ported):
    user.write("my_kernels.py", KERNEL.replace("# before", "beta = np.minimum(beta, 1)"))
    (user.folder / "vectors").symlink_to(ported / "vectors")
    subprocess.run(
        [sys.executable, ported / "run_vectors.py"],
        env={"PYTHONSAFEPATH": "1", "PYTHONPATH": "."},
        check=True,
    )
    ran = user.call("check", "vectors", "outputs", "--out=out")
    assert (ran.status, ran.statuses(GDN_OUTPUT, "gdn.scan.large-beta")) == (1, ["pass", "fail"])
    assert "outputs/gdn.scan.large-beta-000.safetensors: out is off by" in ran.printed


def rewriting(change):
    return lambda file: save_file(change(load_file(file)["outputs.out"]), file)


SPOILERS = {
    "is missing": lambda file: file.unlink(),
    "is truncated": lambda file: file.write_bytes(file.read_bytes()[:-4]),
    "is no safetensors file": lambda file: file.write_bytes(b""),
    "is not a file of at most": lambda file: file.write_bytes(bytes(2**21)),
    "out has shape": rewriting(lambda out: {"outputs.out": out[0]}),
    "has no tensor outputs.out, only: expected.out": rewriting(lambda out: {"expected.out": out}),
    "has dtype F64": rewriting(lambda out: {"outputs.out": out.astype(float)}),
    "has dtype F16": rewriting(lambda out: {"outputs.out": out.astype("e")}),
    "has dtype int64": rewriting(lambda out: {"outputs.out": out.astype(int)}),
    "holds a NaN": rewriting(lambda out: {"outputs.out": out * np.float32("nan")}),
}


@pytest.mark.parametrize("message", SPOILERS)
def test_a_spoilt_file_is_named_and_never_passes(check, user, message):
    SPOILERS[message](user.folder / "outputs" / FIRST)
    ran = check()
    result = ran.results[GDN_OUTPUT]
    assert (ran.status, result["status"] in ("fail", "error")) == (1, True)
    assert FIRST in result["message"]
    assert message in result["message"]
    assert check(*only("gdn.scan.scale"), "--same-outputs").status == 0


def test_every_missing_file_is_named(check, user):
    gone = sorted((user.folder / "outputs").glob("gdn.scan.scale-*"))
    for file in gone:
        file.unlink()
    problems = " ".join(check().report["problems"])
    assert all(file.name in problems for file in gone)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "a newer seqconform"),
        ('"file": "', '"file": "../', "is not a manifest: cases.0.file"),
        ('"file": "', '"file": "other-', "cannot read the vector"),
        ('"clause": "gdn', '"clause": "own', "give a spec's folder as --spec"),
    ],
)
def test_a_damaged_set_is_refused(user, ported, old, new, message):
    user.write(
        "vectors/manifest.json", (ported / "vectors/manifest.json").read_text().replace(old, new)
    )
    ran = user.call("check", "vectors", ported / "outputs")
    assert (ran.status, message in ran.printed) == (2, True)


def test_a_manifest_that_windows_saved_is_the_same(user, ported):
    shutil.copytree(ported / "vectors", "vectors")
    text = (ported / "vectors/manifest.json").read_text()
    user.write("vectors/manifest.json", "\ufeff" + text.replace("\n", "\r\n"))
    assert user.call("check", "vectors", ported / "outputs", "--same-outputs").status == 0


def test_a_16_bit_set_keeps_to_the_declared_sizes_and_takes_bfloat16(user):
    options = ("--dtype=bfloat16", '--supports={"K": [4], "V": "K"}', "--max-size=0.1")
    assert user.call("vectors", "gdn.scan", "--out=vectors", *options).status == 0
    (user.folder / "outputs").mkdir()
    for case in read_manifest(user.folder / "vectors").cases:
        assert (case.sizes["K"], case.sizes["V"], case.precision) == (4, 4, "bfloat16")
        tensors = safetensors.torch.load_file(f"vectors/{case.file}")
        assert torch.equal(tensors["inputs.q"], tensors["inputs.q"].bfloat16().float())
        dtypes = {"out": torch.bfloat16, "state": torch.float32}
        outputs = {f"outputs.{n}": tensors[f"expected.{n}"].to(dtypes[n]) for n in case.limits}
        safetensors.torch.save_file(outputs, f"outputs/{case.file}")
    assert user.call("check", "vectors", "outputs").status == 0


def test_only_an_earlier_set_is_replaced(user):
    command = ("vectors", "thretnet.head_norm", "--out=vectors")
    assert user.call(*command, "--max-size=1").status == 0
    assert user.call(*command, "--max-size=0.1").status == 0
    assert sum(file.stat().st_size for file in (user.folder / "vectors").iterdir()) < 1e5
    user.write("vectors/notes.txt", "mine")
    ran = user.call(*command)
    assert (ran.status, "holds notes.txt" in ran.printed) == (2, True)
    assert (user.folder / "vectors/manifest.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gdn.scn"], "did you mean gdn.scan"),
        (["prizma.init"], "has no vectors"),
        (["gdn.scan", "--supports=K=64"], "is not JSON"),
        (["gdn.scan", '--supports={"D": [1]}'], "its sizes are B, T"),
        (["gdn.scan", '--supports={"K": 64}'], "is not JSON like"),
        (["thretnet.lift", "--reading=thretnet.digits"], "is not a reading"),
        (["thretnet.cell", "--max-size=0.1"], "within 0.1 MB"),
    ],
)
def test_what_has_no_vectors_says_why(user, arguments, message):
    ran = user.call("vectors", *arguments, "--out=vectors")
    assert (ran.status, message in ran.printed) == (2, True)
    assert not (user.folder / "vectors").exists()


def graded(target, operation, folder, megabytes, **declared):
    wanted = VectorSet(operation, "float32", json.dumps(declared), folder)
    if not wanted.folder.exists():
        plan = Plan(target=operation, specs=(operation.partition(".")[0],))
        write_vectors(wanted.folder, *make_vectors(CATALOG, plan, declared, int(megabytes * 1e6)))
    return first_failure((Plan(target=target), [wanted]))


ONE_OF_EACH_KIND = (
    "gdn.pooled_scan",
    "kda.scan",
    "prisme.edit",
    "prizma.model",
    "thretnet.regions",
)


@pytest.mark.parametrize(
    "operation",
    [
        pytest.param(x, marks=[] if x in ONE_OF_EACH_KIND else [pytest.mark.slow])
        for x in CATALOG.operations
        if x in CATALOG.suite(x).equations
    ],
)
def test_reference_passes_the_vectors_of_every_operation(operation, tmp_path):
    megabytes = {"thretnet.model": 19.9, "thretnet.cell": 6}.get(operation, 1.5)
    assert graded("reference", operation, tmp_path, megabytes) == ""
    (manifest,) = (read_manifest(folder) for folder in tmp_path.iterdir())
    if operation.endswith(".model"):
        assert any("stepped_logits" in case.limits for case in manifest.cases)


def test_vectors_follow_a_declared_reading(tmp_path):
    variant, readings = (
        "evidence.variants:thretnet_reads_score_mass_absolute_sum",
        {"thretnet.score-mass": "absolute-sum"},
    )
    operation = "thretnet.parallel_retention"
    assert graded(variant, operation, tmp_path, 1, readings=readings) == ""
    assert "is off by" in graded(variant, operation, tmp_path, 1)


def saved(ran, clause):
    file = ran.out / ran.results[clause]["counterexample"]["file"]
    with safe_open(file, "numpy") as opened:
        return load_file(file), json.loads(opened.metadata()["seqconform.case"])["call"]


@pytest.mark.parametrize("clause", [OUTPUT, "prizma.delta-scan.split"])
def test_a_saved_failure_fails_the_users_own_test(user, clause):
    """In the split, only a piece of one token is wrong."""
    source = scan_adapter("out = out + 1 if q.shape[2] == 1 else out")
    tensors, call = saved(user.grade(source, *only(clause)), clause)
    arguments = [
        tensors[f"inputs.{each.name}"] for each in Specs().operations[call["operation"]].inputs
    ]
    exec(source, code := {})
    errors = [
        np.abs(code[name](*arguments)[0] - tensors["expected.out"]).max()
        for name in ("right", "scan")
    ]
    assert errors[0] <= call["limits"]["out"]["largest"] < errors[1]


@pytest.mark.parametrize("clause", ["prizma.model.output", "prizma.serving.requests"])
@pytest.mark.slow
def test_a_models_saved_failure_has_its_weights_tokens_and_logits(user, clause):
    from seqconform.impls.reference import OPERATIONS

    source = (
        "from seqconform.impls import reference\nFRAMEWORK = 'torch'\n"
        "OPERATIONS = {'prizma.model': lambda c, w: reference.OPERATIONS['prizma.model']"
        "(c, {n: 1.1 * x if x.is_floating_point() else x for n, x in w.items()})}"
    )
    tensors, call = saved(user.grade(source, *only(clause)), clause)
    prefix = "inputs.weights."
    weights = {
        n.removeprefix(prefix): torch.from_numpy(x)
        for n, x in tensors.items()
        if n.startswith(prefix)
    }
    logits = OPERATIONS["prizma.model"](call["config"], weights).forward(
        torch.from_numpy(tensors["inputs.tokens"])
    )
    np.testing.assert_allclose(logits.detach(), tensors["expected.logits"], atol=1e-4, rtol=1e-4)
