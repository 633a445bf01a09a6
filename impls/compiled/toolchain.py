"""Turns a C++ source file into a shared library, once per source, compiler and CPU."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

SHARED_HEADERS = Path(__file__).parent

# No -ffast-math: linking with it makes the whole process flush subnormal numbers to zero.
FLAGS = (
    *("-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-fno-math-errno"),
    *("-fopenmp", "-fPIC", "-shared"),
)
INSTALL_HINT = (
    "The compiled implementation needs a C++17 compiler with OpenMP. Install g++ "
    "(`apt install g++`, `dnf install gcc-c++` or `brew install gcc`), and name it in the "
    "environment variable CXX if it is not on the PATH as `g++`."
)


class BuildError(RuntimeError):
    """There is no C++ compiler, it refused a kernel, or the cache cannot be written."""


def find_compiler() -> list[str]:
    """The command in CXX, which may have a launcher or flags as in `ccache g++`, or g++."""
    command = os.environ.get("CXX", "").strip() or "g++"
    name, *others = [command] if shutil.which(command) else shlex.split(command)
    compiler = shutil.which(name)
    if compiler is None:
        raise BuildError(f"`{name}` was not found. {INSTALL_HINT}")
    return [compiler, *others]


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "seqconform"


def build(source: Path, *defines: str) -> Path:
    """Return the library for `source`, compiling it unless the cache has it.

    `source` may include the headers in its own folder and those in SHARED_HEADERS.
    """
    command = [*find_compiler(), *FLAGS, *(f"-D{define}" for define in defines)]
    # The predefined macros spell out the compiler's version and what -march=native means here.
    macros = _run([*command, "-E", "-dM", "-x", "c++", os.devnull])
    headers = sorted({*SHARED_HEADERS.glob("*.h"), *source.parent.glob("*.h")})
    texts = [path.read_text(encoding="utf-8") for path in (source, *headers)]
    key = hashlib.sha256(repr((command, sorted(macros.splitlines()), texts)).encode()).hexdigest()

    library = cache_directory() / f"{source.stem}-{key[:24]}.so"
    try:
        if library.exists() and _is_whole(library.read_bytes()):
            return library
        library.parent.mkdir(parents=True, exist_ok=True)
        # Concurrent builds each rename a whole file into place, so none loads half of one.
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            unfinished = Path(scratch) / library.name
            _run([*command, f"-I{SHARED_HEADERS}", str(source), "-o", str(unfinished)])
            code = unfinished.read_bytes()
            unfinished.write_bytes(code + hashlib.sha256(code).digest())
            unfinished.replace(library)
    except OSError as error:
        raise BuildError(
            f"Kernels cannot be written to {library.parent} ({error.strerror}). "
            "Set XDG_CACHE_HOME to a writable folder."
        ) from error
    return library


def _is_whole(library: bytes) -> bool:
    """A library ends with its own digest, because loading a damaged one kills the process."""
    return hashlib.sha256(library[:-32]).digest() == library[-32:]


def _run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise BuildError(f"`{' '.join(command)}` failed:\n{result.stderr}\n{INSTALL_HINT}")
    return result.stdout
