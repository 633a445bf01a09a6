"""The sizes, shapes and conditions in docs/reference/weights.md are those of the contracts."""

import itertools
import re

import pytest
from hypothesis import strategies as st

from seqconform.conformance.prisme import configs as prisme
from seqconform.conformance.prizma import configs as prizma
from seqconform.conformance.thretnet import configs as thretnet
from seqconform.spec.architecture import architectures
from seqconform.spec.tensor import TensorSpec
from seqconform.spec.thretnet.config import ThRetNetConfig
from tests.drawn import drawn
from tests.user import ROOT

PAGE = (ROOT / "docs/reference/weights.md").read_text("utf-8")


@st.composite
def prizma_configs(draw):
    options = {name: draw(st.sampled_from(values)) for name, values in prizma.OPTIONS.items()}
    d_model, n_heads = draw(st.sampled_from(prizma.WIDTHS))
    return prizma.parse(options | {"d_model": d_model, "n_heads": n_heads})


CONFIGS = {
    "prizma": prizma_configs(),
    "prisme": prisme.configs(),
    "thretnet": thretnet.configs().map(ThRetNetConfig.model_validate),
}


def rows(section, first_header):
    """The cells of the tables that start with that header."""
    tables = re.findall(rf"^\| {first_header} \|.*\n.*\n((?:\|.*\n)+)", section, re.MULTILINE)
    lines = "".join(tables).replace("`", "").splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def holds(condition, values):
    return not any(condition) or eval(*condition, {}, values)


def printed_sizes(section, fields):
    sizes = {}
    for name, value, *condition in rows(section, "Size"):
        if holds(condition, fields | sizes):
            assert name not in sizes
            sizes[name] = eval(value, {}, fields | sizes)
    return sizes


def printed_layout(section, values):
    counts = dict(re.findall(r"`(<\w>)` counts the `([^`]+)`", section))

    def choices(piece):
        if piece in counts:
            return map(str, range(eval(counts[piece], {}, values)))
        return piece.strip("{}").split(",")

    layout = {}
    for pattern, shape, role, *condition in rows(section, "Tensor"):
        if holds(condition, values):
            tied_to = role.removeprefix("tied to ") if role.startswith("tied") else None
            role = "parameter" if tied_to else role
            tensor = TensorSpec(shape=eval(shape, {}, values), role=role, tied_to=tied_to)
            for pieces in itertools.product(*map(choices, re.split(r"(<\w>|{.*?})", pattern))):
                assert layout.setdefault("".join(pieces), tensor) is tensor
    return layout


@pytest.mark.parametrize("name", [name for name, each in architectures().items() if each.config])
def test_the_page_gives_the_layout_of_any_config(name):
    spec = architectures()[name]
    section = PAGE.split(f"\n## {spec.title}\n")[1].split("\n## ")[0]
    derived = [size for size, each in vars(spec.config).items() if isinstance(each, property)]
    for config in drawn(CONFIGS[name], 200):
        fields = config.model_dump()
        sizes = printed_sizes(section, fields)
        assert sizes.items() >= {size: getattr(config, size) for size in derived}.items()
        assert printed_layout(section, fields | sizes) == spec.weight_layout(config)
