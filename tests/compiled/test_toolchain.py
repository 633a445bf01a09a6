"""Building, caching and calling a kernel."""

import pytest
import torch
from torch.autograd import forward_ad

from seqconform.impls.compiled import toolchain
from seqconform.impls.compiled.native import Library

SOURCE = """
#include <cstdint>
extern "C" int fill(int64_t threads, REAL* out, int64_t status) { *out = VALUE; return status; }
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "value.h").write_text("#define VALUE 3\n")
    (tmp_path / "fill.cpp").write_text('#include "value.h"' + SOURCE)
    return tmp_path / "fill.cpp"


def filled(source, dtype=torch.float32):
    out = torch.zeros(1, dtype=dtype)
    Library(source).call("fill", out, 0)
    return out.item()


def test_a_library_is_built_once_and_again_when_a_header_changes(source):
    assert filled(source) == 3
    (built,) = toolchain.cache_directory().iterdir()
    before = built.stat()
    assert filled(source) == 3
    assert (built.stat().st_ino, built.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    source.with_name("value.h").write_text("#define VALUE 4\n")
    assert filled(source) == 4
    assert filled(source, torch.float64) == 4
    assert len(list(toolchain.cache_directory().iterdir())) == 3


@pytest.mark.parametrize("kept", [0, 0.1, 0.6])
def test_a_truncated_library_is_built_again(source, kept):
    library = toolchain.build(source, "REAL=float")
    code = library.read_bytes()
    library.write_bytes(code[: int(kept * len(code))])
    assert filled(source) == 3


def test_the_compiler_may_have_a_launcher_and_flags(source, monkeypatch):
    source.with_name("value.h").write_text("")
    monkeypatch.setenv("CXX", "env g++ '-DVALUE=2 + 5'")
    assert filled(source) == 7


@pytest.mark.parametrize("variable", ["PATH", "CXX"])
def test_without_a_compiler_the_error_says_what_to_install(source, monkeypatch, variable):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, str(source.parent / "nothing"))
    with pytest.raises(toolchain.BuildError, match=r"was not found.*apt install g\+\+"):
        filled(source)


def test_a_failed_build_shows_the_compilers_words_and_leaves_nothing_behind(source):
    source.with_name("value.h").write_text("#error the value is missing\n")
    with pytest.raises(toolchain.BuildError, match="the value is missing"):
        filled(source)
    assert not list(toolchain.cache_directory().iterdir())


def test_a_cache_that_cannot_be_written_is_named(source, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))  # a file, so nothing can be made below it
    with pytest.raises(toolchain.BuildError, match="XDG_CACHE_HOME"):
        filled(source)


def test_a_call_refuses_what_the_kernel_would_get_wrong(source):
    library = Library(source)
    with pytest.raises(ValueError, match="contiguous"):
        library.call("fill", torch.zeros(4)[::2], 0)
    with pytest.raises(TypeError, match="float32 or float64"):
        library.call("fill", torch.zeros(1, dtype=torch.bfloat16), 0)
    with pytest.raises(MemoryError, match="fill"):
        library.call("fill", torch.zeros(1), 1)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        library.call("fill", torch.zeros(1), 0)
    with pytest.raises(NotImplementedError, match=r"torch\.jit\.trace"):
        torch.jit.trace(lambda x: library.call("fill", x, 0), torch.zeros(1))
