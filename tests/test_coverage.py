"""What the default run reaches on every seed. Its cases are drawn here, and nothing is graded."""

import dataclasses
import itertools
from collections import defaultdict
from unittest import mock

import numpy as np
import pytest

from seqconform import Pairs
from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.prizma import ladders as prizma_ladders
from seqconform.conformance.prizma.configs import HONOURED, SETTINGS, parse
from seqconform.conformance.prizma.parts import SCANS
from seqconform.conformance.search.search import search
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.conformance.worker.layouts import laid_out
from seqconform.spec.architecture import architectures

each_seed = pytest.mark.parametrize("seed", [0, 1, 2])
each_spec = pytest.mark.parametrize("spec", [n for n, s in architectures().items() if s.config])


def seen(clause, look, seed=0, profile="standard"):
    """`look(case)` for each case that a run grades the clause on."""
    found, check = [], built_in_suite(clause.partition(".")[0]).checks[clause]

    def wrapped(cases):
        return cases.map(lambda case: {"seen": [look(case)]})

    def record(trial, seen):
        found.extend(seen)
        trial.require(True, "")

    watching = dataclasses.replace(
        check,
        cases=wrapped(check.cases),
        always=lambda: [wrapped(cases) for cases in check.always()],
        holds=record,
        needs=(),
    )
    search(Adapter(Plan(target="reference", seed=seed, profile=profile), InProcess), watching, 0)
    return found


def sizes_of(clause, **run):
    operation = Specs().operations[Specs().clauses[clause].operations[0]]

    def look(case):
        if "inputs" not in case:
            config = case.get("config") or parse(case["options"]).model_dump()
            return config | dict(zip("BT", case["tokens"].shape, strict=True))
        sizes = dict(case["inputs"].get("config", {}))
        for value in operation.inputs:
            shape = getattr(case["inputs"][value.name], "shape", ())
            sizes |= dict(zip(value.shape, shape, strict=True))
        return sizes

    values = defaultdict(set)
    for sizes in seen(clause, look, **run):
        for name, size in sizes.items():
            values[name].add(size)
    return values


@pytest.mark.parametrize("clause", [each for each in Specs().clauses if each.endswith(".sizes")])
def test_every_operation_gets_many_rows_and_over_8192_positions(clause):
    sizes = sizes_of(clause)
    assert max(sizes["N" if "N+1" in sizes else "B"]) > 256
    # A cell's clock is an argument, which `cell.parallel` and `cell.recurrent` set to 70,000.
    positions = sizes["N" if clause == "prisme.editor.sizes" else "T"]
    assert max(positions) > (2048 if clause == "thretnet.cell.sizes" else 8192)
    past = {"vocab": 2**17, "classes": 4096, "d_ff": 2**15, "n_layers": 64, "n_heads": 64}
    past |= {"d_model": 4096, "head_dim": 256, "workspace_width": 1024, "workspace_ff": 2**14}
    past |= {"window": 1024, "chunk": 256, "short_conv": 32, "feat_n2": 1024, "n_delta": 8}
    for name in past.keys() & sizes.keys() if ".model." in clause else ():
        assert max(size or 0 for size in sizes[name]) > past[name], name


@pytest.mark.parametrize("operation", SCANS, ids=lambda each: each.name)
def test_every_scan_gets_the_head_sizes_of_production(operation):
    sizes = sizes_of(f"{operation.name.replace('_', '-')}.sizes")
    assert sizes["K"] & sizes["V"] >= {64, 96, 128, 192, 256}


def test_the_deep_profile_passes_32768_tokens_and_32_bit_offsets():
    assert max(sizes_of("prizma.delta-scan.sizes", profile="deep")["T"]) > 2**15
    rungs = seen("prizma.conv.views", lambda case: case.get("rung"), profile="deep")
    assert {"layout": "far apart"} in rungs
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    view = laid_out(values, "far apart")
    assert view.strides[0] // view.itemsize > 2**32
    assert (view == values).all()


@each_seed
def test_a_steep_decay_meets_a_long_row_in_every_gradient_check(seed):
    def steep_scan(case):
        return case["inputs"]["alpha"].max() < 0.51 and case["inputs"]["q"].shape[2] > 128

    def steep_chunk(case):
        config, bias = parse(case["options"]), case["weights"].get("blocks.0.W_alpha.bias", [0])
        return min(config.chunk, case["tokens"].shape[1]) > 128 and max(bias) < -3

    for operation in SCANS:
        assert any(seen(f"{operation.name.replace('_', '-')}.gradients", steep_scan, seed))
    assert any(seen("prizma.model.gradients", steep_chunk, seed))


def combinations_in(configs, strength, names):
    return {
        tuple((name, config[name]) for name in chosen)
        for config in configs
        for chosen in itertools.combinations(names, strength)
    }


@each_seed
@pytest.mark.parametrize(("clause", "strength"), [("step", 3), ("output", 2), ("gradients", 2)])
@pytest.mark.slow
def test_options_meet_in_every_combination(clause, strength, seed):
    """Counted here only in configs that switch no option off."""
    configs = seen(f"prizma.model.{clause}", lambda case: parse(case["options"]).model_dump(), seed)
    names = [name for name in SETTINGS if name not in {*HONOURED, "n_delta"}]
    plain = [each for each in configs if each["use_workspace"]]
    every = [
        dict(zip(names, row, strict=True)) for row in itertools.product(*map(SETTINGS.get, names))
    ]
    assert combinations_in(every, strength, names) <= combinations_in(plain, strength, names)
    for name in ("feat_map", "decoupled_gate", "surprise_gate"):  # DeltaProduct would ignore these
        single = [each for each in plain if each["n_delta"] == 1]
        needed = {each for each in combinations_in(every, strength, names) if name in dict(each)}
        assert needed <= combinations_in(single, strength, names)


@each_spec
@each_seed
def test_a_server_has_dozens_of_requests_and_hundreds_of_steps(spec, seed):
    def longest(name):
        return max(seen(f"{spec}.serving.{name}", lambda case: case["session"], seed), key=len)

    calls = longest("requests")
    assert sum(call[::2] == ["start", 1] for call in calls) > 64
    orders = set()
    for request in {call[1] for call in calls}:
        own = [(call[0], call[2] > 1) for call in calls if call[1] == request and len(call) > 2]
        orders |= set(itertools.pairwise(own))
    uses = list(itertools.product(("steps", "extend"), (False, True)))
    assert orders >= set(itertools.product(uses, repeat=2))

    sessions = seen(f"{spec}.serving.long-decode", lambda case: case["session"], seed)
    assert max(call[2] for each in sessions for call in each if call[0] == "steps") > 512
    prompts = [call[2] for call in longest("prefixes") if call[0] == "extend"]
    assert min(prompts) == 1
    assert max(prompts) > 512


@each_spec
@pytest.mark.parametrize("clause", ["select", "padded"])
def test_every_small_choice_of_rows_is_selected(spec, clause):
    sessions = seen(f"{spec}.serving.{clause}", lambda case: case["session"])
    session = max(sessions, key=lambda calls: len(str(calls)))
    rows = {call[1]: call[2] for call in session if call[0] == "start"}
    chosen = {(rows[x[1]], *each) for x in session if x[0] == "selections" for each in x[2]}
    for batch, count in itertools.product((2, 3), (1, 2, 3)):
        assert {(batch, *each) for each in itertools.product(range(batch), repeat=count)} <= chosen
    assert (3, 0, 0, 1, 2) in chosen


def size_cases_of(clause):
    """As the ladder lists them. No array is drawn."""
    with mock.patch(
        "seqconform.conformance.common.sizes._size_cases", lambda _, base, large, only: base | large
    ):
        return built_in_suite(clause.partition(".")[0]).checks[clause].always()


# By clause, sizes with a value that each has in one case together with each of the others.
_ROWS = {"B": 16, "T": 128}
_MODEL = {**_ROWS, "n_layers": 8, "n_heads": 16, "d_ff": 2048, "vocab": 2048}
PAIRED = {
    "gdn.scan.sizes": {"B": 32, "T": 512, "H": 32, "K": 64, "V": 64},
    "prizma.delta-scan.sizes": {"B": 16, "T": 256, "H": 16, "K": 64, "V": 64},
    "prizma.window.sizes": {"B": 16, "T": 256, "H": 16, "D": 128, "window": 128},
    "prizma.model.sizes": {**_MODEL, "d_h": 48, "window": 128, "chunk": 64},
    "prisme.model.sizes": {**_MODEL, "head_dim": 64, "workspace_width": 96, "workspace_ff": 768},
    "thretnet.model.sizes": {"B": 8, "T": 128, "vocab": 4096, "classes": 4096},
    "thretnet.parallel.sizes": _ROWS,
}


@pytest.mark.parametrize("clause", PAIRED)
def test_every_two_sizes_are_large_together(clause):
    cases = size_cases_of(clause)
    for pair in itertools.combinations(PAIRED[clause].items(), 2):
        assert any(all((x.get(name) or 0) >= least for name, least in pair) for x in cases), pair


def test_each_of_prizmas_sizes_meets_each_option():
    cases, options = size_cases_of("prizma.model.sizes"), prizma_ladders.PAIRED.pairs.options
    for size, option in itertools.product(prizma_ladders.PAIRED.pairs.sizes, options):
        met = {x.get(option) for x in cases if x.get(size, 0) >= PAIRED["prizma.model.sizes"][size]}
        assert met >= set(options[option]), (size, option)


@each_spec
def test_the_longest_row_follows_one_that_it_all_but_repeats(spec):
    assert any(x.get("resent") and x["T"] > 8192 for x in size_cases_of(f"{spec}.model.sizes"))


def test_any_ladder_gets_pairs_within_its_own_costs():
    base, single = {"B": 2, "T": 20, "D": 5}, [{"B": 257}, {"D": 4100}, {"T": 8200}]
    forms = [{"form": "plain"}, {"form": "fused"}]
    cases = [base | each for each in Pairs().cases(base, [*single, *forms, {"T": 90, "W": 70}])]
    assert max(x["B"] * x["T"] * x["D"] for x in cases) <= 2 * 8200 * 5
    assert not any("W" in each for each in cases)  # it was never large alone
    for pair in itertools.combinations(base, 2):
        assert any(all(x[name] >= 6 * base[name] for name in pair) for x in cases), pair
    for name in base:
        assert {x["form"] for x in cases if x[name] > base[name]} == {"plain", "fused"}
