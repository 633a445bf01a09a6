import pytest

from tests.test_docs import blocks

EMA = """\
import numpy as np

def scan(x, gate, state):
    out = np.empty_like(x)
    for t in range(x.shape[1]):
        out[:, t] = state = gate[:, t] * state + (1 - gate[:, t]) * x[:, t]
    return out, state

FRAMEWORK, OPERATIONS = "numpy", {"ema.scan": scan}
"""


@pytest.fixture
def ema(user):
    """The manual's spec as a folder, with a right adapter and one that drops its 65th token."""
    (source,) = blocks("docs/guides/write-a-spec.md", "python")
    user.write("ema_spec/__init__.py", source)
    user.write("right.py", EMA)
    user.write("wrong.py", EMA.replace("    return out", "    out[:, 64:65] = 0\n    return out"))
    return source
