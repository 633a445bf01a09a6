import mlx.core as mx
import pytest


@pytest.fixture(autouse=True)
def uncompiled(monkeypatch):
    """On a CPU, mx.compile runs a C++ compiler for most of a second for each kernel."""
    monkeypatch.setenv("MLX_DISABLE_COMPILE", "1")
    mx.disable_compile()
    yield
    mx.enable_compile()
