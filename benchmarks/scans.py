"""Prizma's scans on their own."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.case import REFERENCE, SUBJECT, Case, Contender, Outputs, Setup, Target, ready
from benchmarks.floors import Product, products_floor, with_gradients
from benchmarks.models import DEFAULT, operation
from impls.reference.prizma import Kernels
from impls.third_party import prizma_authors

BATCH, HEADS, LENGTH, WIDTH, SUB_STEPS = 2, 4, 2048, 64, 2
CHUNKS = (16, 32, 64, 128)
AUTHORS, TRANSFORMERS, FLA = "authors", "transformers", "fla-core"

Scan = Callable[..., tuple[Tensor, Tensor]]
Inputs = Mapping[str, Tensor]


def draw_inputs(setup: Setup, *, erase: bool = False, sub_steps: Sequence[int] = ()) -> Inputs:
    """In the operations' order. The decay is slow, so no contender meets subnormal numbers."""
    tokens = (BATCH, HEADS, setup.length(LENGTH))
    writes = (*tokens, *sub_steps)
    inputs = {
        "q": F.normalize(torch.randn(*tokens, WIDTH), dim=-1),
        "k": F.normalize(torch.randn(*writes, WIDTH), dim=-1),
        "v": torch.randn(*writes, WIDTH) / WIDTH**0.5,
        "beta": torch.rand(writes),
        **({"beta_erase": torch.rand(tokens)} if erase else {}),
        "alpha": 1 - torch.rand(tokens) / 10,
        "state": torch.randn(BATCH, HEADS, WIDTH, WIDTH) / WIDTH**0.5,
    }
    return {name: tensor.to(setup.device) for name, tensor in inputs.items()}


def _run(scan: Scan, inputs: Inputs, cotangents: Sequence[Tensor]) -> Outputs:
    out, last = scan(*inputs.values())
    results = {"out": out, "state": last}
    if cotangents:
        gradients = torch.autograd.grad((out, last), list(inputs.values()), cotangents)
        results |= {f"gradient of {name}": it for name, it in zip(inputs, gradients, strict=True)}
    return results


def _contender(
    name: str, scans: Mapping[str, Scan], inputs: Inputs, cotangents: Sequence[Tensor] = ()
) -> Contender:
    runs = {key: functools.partial(_run, scan, inputs, cotangents) for key, scan in scans.items()}
    return Contender(name, {setting: ready(run) for setting, run in runs.items()})


def _by_token(x: Tensor, before: int, after: int) -> Tensor:
    return F.pad(x, (0, 0) * (x.ndim - 3) + (before, after)).transpose(1, 2).contiguous()


def library_contender(
    name: str, rules: Mapping[str, Scan], inputs: Inputs, cotangents: Sequence[Tensor]
) -> Contender:
    """A gated delta rule in transformers' conventions, to which no conversion is charged.

    impls/third_party/transformers_gated_delta.py explains the conversion.
    """
    q, k, v, beta, alpha, state = inputs.values()
    writes = (_by_token(x, 1, 0) for x in (k, v, beta, alpha.log()))
    converted = [_by_token(q * q.shape[-1] ** 0.5, 0, 1), *writes, state.mT.contiguous()]
    if cotangents:
        cotangents = (_by_token(cotangents[0], 0, 1), cotangents[1].mT.contiguous())

    def as_scan(rule: Scan) -> Scan:
        return lambda q, k, v, beta, g, state: rule(
            q, k, v, g=g, beta=beta, initial_state=state, output_final_state=True
        )

    def outputs(results: Outputs) -> Outputs:
        out, last, *gradients = results.values()
        if gradients:
            leaves = list(inputs.values())
            gradients = [*torch.autograd.grad(converted, leaves, gradients, retain_graph=True)]
        ours = (out[:, :-1].transpose(1, 2), last.mT, *gradients)
        return dict(zip(results, ours, strict=True))

    scans = {setting: as_scan(rule) for setting, rule in rules.items()}
    theirs = dict(zip(inputs, converted, strict=True))
    return Contender(name, _contender(name, scans, theirs, cotangents).settings, outputs)


def _by_chunk(scan_with: Callable[[int], Scan]) -> dict[str, Scan]:
    return {f"chunk {chunk}": scan_with(chunk) for chunk in CHUNKS}


def transformers_rules() -> dict[str, Scan]:
    from transformers.models.qwen3_next import modeling_qwen3_next as qwen3_next

    rule = qwen3_next.torch_chunk_gated_delta_rule
    return _by_chunk(lambda chunk: functools.partial(rule, chunk_size=chunk))


def fla_rules(trains: bool) -> dict[str, Scan]:
    # By default its products are TF32.
    os.environ.update(TRITON_F32_DEFAULT="ieee", FLA_TRIL_PRECISION="ieee")
    from fla.ops import gated_delta_rule as rules

    forward_only = {} if trains else {"fused_recurrent": rules.fused_recurrent_gated_delta_rule}
    return {"chunk": rules.chunk_gated_delta_rule, **forward_only}


def _products(setup: Setup, sub_steps: int = 1) -> list[Product]:
    """Per token: the read, and for each sub-step a prediction and a write."""
    return [Product(HEADS * setup.length(LENGTH), WIDTH, WIDTH)] * BATCH * (1 + 2 * sub_steps)


def _title(what: str, setup: Setup) -> str:
    return f"{what}, B{BATCH} H{HEADS} T{setup.length(LENGTH)} K=V={WIDTH}"


def delta(setup: Setup, trains: bool = False) -> Case:
    inputs = {name: tensor.requires_grad_(trains) for name, tensor in draw_inputs(setup).items()}
    cotangents = [torch.randn_like(inputs[name]) for name in ("v", "state")] if trains else []
    scans = {
        SUBJECT: {DEFAULT: operation(SUBJECT, "prizma.delta_scan")},
        REFERENCE: _by_chunk(lambda chunk: Kernels(chunk).delta_scan),
    }
    if setup.authors:
        theirs = prizma_authors.OPERATIONS["prizma.delta_scan"]
        scans[AUTHORS] = _by_chunk(lambda chunk: functools.partial(theirs, chunk=chunk))
    if setup.on_gpu:  # where transformers hands the call to fla-core
        library, rules, target = FLA, fla_rules(trains), Target(1, (FLA,))
    else:
        library, rules = TRANSFORMERS, transformers_rules()
        target = Target(3, (AUTHORS, TRANSFORMERS)) if trains else Target(5, (AUTHORS,))
    products = _products(setup)
    return Case(
        _title("Gated delta scan" + ", forward and backward" * trains, setup),
        [_contender(*each, inputs, cotangents) for each in scans.items()]
        + [library_contender(library, rules, inputs, cotangents)],
        products_floor(with_gradients(products) if trains else products, setup),
        target,
        trains=trains,
    )


def _variant(
    title: str, name: str, inputs: Inputs, extra: Sequence[Any], sub_steps: int, setup: Setup
) -> Case:
    def finished(scan: Scan) -> Scan:
        return lambda *tensors: scan(*tensors, *extra)

    scans = {who: {DEFAULT: finished(operation(who, name))} for who in (SUBJECT, REFERENCE)}
    if sub_steps > 1:  # the surprise gate has no chunked form
        scans[REFERENCE] = _by_chunk(lambda chunk: Kernels(chunk).product_scan)
    if setup.authors:
        scans[AUTHORS] = {"token loop": finished(prizma_authors.OPERATIONS[name])}
    return Case(
        _title(title, setup),
        [_contender(*each, inputs) for each in scans.items()],
        products_floor(_products(setup, sub_steps), setup),
        None if setup.on_gpu else Target(25, (AUTHORS,)),
    )


def surprise(setup: Setup) -> Case:
    inputs = draw_inputs(setup, erase=True)
    return _variant("Surprise-gated scan", "prizma.surprise_scan", inputs, ["norm"], 1, setup)


def product(setup: Setup) -> Case:
    title, inputs = f"DeltaProduct scan, N{SUB_STEPS}", draw_inputs(setup, sub_steps=[SUB_STEPS])
    return _variant(title, "prizma.product_scan", inputs, [], SUB_STEPS, setup)
