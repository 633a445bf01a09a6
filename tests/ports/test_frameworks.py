"""JAX adapters, and backward functions in any framework."""

import pytest

from tests.test_docs import blocks
from tests.user import only

GRADIENT = "thretnet.head-norm.gradient"
NO_TORCH = "import sys\nsys.modules['torch'] = None  # so that any import of it fails\n"
JAX_SCAN = f"""{NO_TORCH}
import jax, jax.numpy as jnp

@jax.jit
def scan(q, k, v, log_decay, beta, state):
    def token(state, x):
        q, k, v, log_decay, beta = x
        state = jnp.exp(log_decay)[..., None, None] * state
        error = v - jnp.einsum("bgk,bgkv->bgv", k, state)
        state = state + k[..., None] * (beta[..., None] * error)[..., None, :]
        return state, jnp.einsum("bgk,bgkv->bgv", q, state)

    tokens = [x.swapaxes(0, 1) for x in (q, k, v, log_decay, beta)]
    state, out = jax.lax.scan(token, state, tokens)
    return (out.swapaxes(0, 1) * q.shape[-1] ** -0.5).astype(v.dtype), state

FRAMEWORK, OPERATIONS = "jax", {{"gdn.scan": scan}}
SUPPORTS = {{"gdn.scan": {{"B": [2], "T": [5], "H": [2], "G": "H", "K": [4], "V": [3]}}}}
"""
QUICK = "--profile=quick"


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_jax_is_graded_with_its_gradients_and_without_torch(user, dtype):
    names = ("output", "gradients", "training", "independent-calls", "views")
    clauses = [f"gdn.scan.{name}" for name in names]
    ran = user.grade(JAX_SCAN, QUICK, f"--dtype={dtype}", *only(*clauses))
    assert ran.statuses(*clauses) == ["pass", "pass", "pass", "pass", "not_offered"]
    assert set(ran.report["implementation"]["versions"]) == {"python", "numpy", "jax"}


def test_a_stopped_gradient_and_a_donated_input_fail_in_jax(user):
    source = JAX_SCAN.replace("jnp.exp(log_decay)", "jax.lax.stop_gradient(jnp.exp(log_decay))")
    assert (
        "the gradient of log_decay"
        in user.grade(source, QUICK, *only("gdn.scan.gradients")).printed
    )
    source = JAX_SCAN.replace("@jax.jit", "@lambda f: jax.jit(f, donate_argnums=5)")
    ran = user.grade(source, QUICK, *only("gdn.scan.inputs-unchanged"))
    assert "changed its input state" in ran.printed


# The tied table alone, which is all that its clause looks at.
JAX_MODEL = f"""{NO_TORCH}
class Model:
    def __init__(self, config, weights):
        self.weights = weights

    def forward(self, tokens):
        return self.weights["tok.weight"][tokens] @ self.weights["head.weight"].T

    def trainable(self):
        return {{"tok.weight": self.weights["tok.weight"]}}

FRAMEWORK, OPERATIONS = "jax", {{"prizma.model": Model}}
"""


@pytest.mark.slow
def test_a_jax_models_tied_weights_share_one_gradient(user):
    assert user.grade(JAX_MODEL, QUICK, *only("prizma.model.tied")).status == 0
    cut = JAX_MODEL.replace(
        'self.weights["head.weight"]', 'jax.lax.stop_gradient(self.weights["head.weight"])'
    )
    ran = user.grade(f"{cut}import jax", QUICK, *only("prizma.model.tied"))
    assert "the embedding gets no gradient from its use as the head" in ran.printed


def manuals_backward():
    return next(each for each in blocks("docs/guides/kernel.md", "python") if "BACKWARD" in each)


@pytest.mark.parametrize("framework", ["numpy", "jax", "torch"])
def test_a_backward_function_is_graded_in_every_framework(user, framework):
    module = {"numpy": "numpy", "jax": "jax.numpy", "torch": "torch"}[framework]
    source = manuals_backward().replace("import numpy", f"import {module}")
    source = source.replace('"numpy"', repr(framework)).replace("np.float32(1e-5)", "1e-5")
    source += 'SUPPORTS = {"thretnet.head_norm": {"B": [2], "T": [3]}}'
    assert user.grade(source, QUICK, *only(GRADIENT)).statuses(GRADIENT) == ["pass"]
    wrong = source.replace("d_out - out", "d_out + out")
    assert user.grade(wrong, QUICK, *only(GRADIENT)).statuses(GRADIENT) == ["fail"]


def test_the_manuals_backward_function_passes(user):
    assert user.grade(manuals_backward(), *only(GRADIENT)).status == 0


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ('BACKWARD = {"thretnet.lift": print}', 2, "its keys can be thretnet.head_norm"),
        ("BACKWARD = head_norm_backward", 2, "BACKWARD must be a dict"),
        ('BACKWARD["thretnet.head_norm"] = lambda x, d: (d, d)', 1, "not a tuple of 1"),
        ('BACKWARD["thretnet.head_norm"] = lambda x, d: None', 1, "there is no gradient of read"),
        ('BACKWARD["thretnet.head_norm"] = lambda x, d: d[0]', 1, "gradient of read has shape"),
    ],
)
def test_a_misused_backward_function_says_how(user, line, status, message):
    ran = user.grade(manuals_backward() + line, QUICK, *only(GRADIENT))
    assert (ran.status, message in ran.printed) == (status, True)


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.01, "fail")])
@pytest.mark.slow
def test_a_models_backward_function_is_graded(user, factor, status):
    source = f"""
import torch
from seqconform.impls import reference

def backward(model, tokens, d_logits):
    names, tensors = zip(*model.trainable().items())
    found = torch.autograd.grad(model.forward(tokens), tensors, d_logits, materialize_grads=True)
    return {{name: {factor} * each for name, each in zip(names, found)}}

FRAMEWORK, OPERATIONS = "torch", {{"prizma.model": reference.OPERATIONS["prizma.model"]}}
BACKWARD = {{"prizma.model.forward": backward}}
"""
    clause = "prizma.model.gradients"
    assert user.grade(source, QUICK, *only(clause)).statuses(clause) == [status]
