"""The adapter over the authors' code, and each of its known failures shown without the suite."""

import os

import pytest
import torch

from seqconform.impls.third_party import prizma_authors
from seqconform.impls.third_party.prizma_authors import CheckoutError, import_authors
from seqconform.models import PrizmaConfig, PrizmaLM

needs_checkout = pytest.mark.skipif(
    not os.environ.get("PRIZMA_CHECKOUT"), reason="PRIZMA_CHECKOUT is not set"
)
TOKENS = torch.randint(64, (2, 24), generator=torch.Generator().manual_seed(0))


def their_model(**options):
    source = import_authors().prizma_seq
    torch.manual_seed(0)
    return source.PrizmaSeqLM(source.PrizmaSeqConfig(**options))


def step_error(model):
    state, logits = model.init_state(len(TOKENS), "cpu"), []
    for token in TOKENS.split(1, dim=1):
        out, state = model.step(token, state)
        logits.append(out)
    return (torch.cat(logits, dim=1) - model(TOKENS)).abs().max().item()


def test_asks_for_the_variable(monkeypatch):
    monkeypatch.delenv("PRIZMA_CHECKOUT", raising=False)
    with pytest.raises(CheckoutError, match="set PRIZMA_CHECKOUT to the path of a checkout"):
        _ = prizma_authors.OPERATIONS


def test_says_what_a_wrong_folder_lacks(monkeypatch, tmp_path):
    monkeypatch.setenv("PRIZMA_CHECKOUT", str(tmp_path))
    with pytest.raises(CheckoutError, match=r"has no seq/prizma_seq\.py"):
        import_authors()


def test_imports_each_checkout_once_and_apart(monkeypatch, tmp_path):
    for name in ("first", "second"):
        package = tmp_path / name / "seq"
        package.mkdir(parents=True)
        (package / "delta.py").write_text(f"NAME = {name!r}")
        (package / "prizma_seq.py").write_text("from .delta import NAME")
        monkeypatch.setenv("PRIZMA_CHECKOUT", str(package.parent))
        assert name == import_authors().prizma_seq.NAME
        assert import_authors().delta is import_authors().delta


@needs_checkout
def test_their_weights_load_into_ours():
    config = PrizmaConfig(gated=True, feat_map="quad2_lowrank").model_dump()
    weights = prizma_authors.init(config, 0)
    theirs = prizma_authors.Model(config, weights).forward(TOKENS)
    torch.testing.assert_close(PrizmaLM.from_weights(config, weights)(TOKENS), theirs)


@needs_checkout
@pytest.mark.parametrize(
    "options",
    [
        {"write_mode": "additive"},
        {"use_workspace": False},
        {"use_window": False},
        {"surprise_gate": True, "surprise_mode": "constant"},
    ],
    ids=str,
)
def test_their_step_ignores(options):
    assert step_error(their_model(surprise_gate=True)) < 1e-5
    assert step_error(their_model(**options)) > 1e-2


@needs_checkout
def test_their_forward_raises_for_random_surprise():
    with pytest.raises(AssertionError, match="requires surprise_gen"):
        their_model(surprise_gate=True, surprise_mode="random")(TOKENS)


@needs_checkout
@pytest.mark.parametrize(
    "options", [{"write_mode": "detla"}, {"precision_gate": "unifrom"}, {"window": 0}], ids=str
)
def test_their_model_accepts(options):
    assert their_model(**options)(TOKENS).shape == (2, 24, 64)


@needs_checkout
@pytest.mark.parametrize(("chunk", "finite"), [(64, True), (128, False)])
def test_their_gradients_overflow_in_a_long_chunk(chunk, finite):
    q, k, v = torch.nn.functional.normalize(torch.ones(3, 1, 1, 256, 2), dim=-1)
    beta, alpha = torch.full((1, 1, 256), 0.5), torch.full((1, 1, 256), 0.5, requires_grad=True)
    out, _ = import_authors().delta.chunked_delta(q, k, v, beta, alpha, chunk=chunk)
    out.sum().backward()
    assert out.isfinite().all()
    assert alpha.grad.isfinite().all() == finite
