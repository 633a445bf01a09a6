"""`python __main__.py ADAPTER [FOLDER]` hosts an adapter; `--command TEXT` runs a program instead.

It is started by its path, and loads this folder under a private name, so that no user package is
shadowed.
"""

import importlib
import importlib.util
import os
import signal
import sys
from pathlib import Path

folder = Path(__file__).resolve().parent
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
package = importlib.util.spec_from_file_location("_seqconform_worker", folder / "__init__.py")
assert package is not None
sys.modules[package.name] = importlib.util.module_from_spec(package)
arguments, sys.argv[1:] = sys.argv[1:], []  # an adapter's code may parse them
if arguments[0] == "--forked":
    del arguments[0]
else:
    importlib.import_module(f"{package.name}.keeper").fork_worker()  # before NumPy starts threads
    if sys.platform == "darwin":  # its system libraries, such as Metal, need an exec after a fork
        os.execv(sys.executable, [sys.executable, "-u", __file__, "--forked", *arguments])
if arguments[0] == "--command":
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv("/bin/sh", ["sh", "-c", arguments[1]])
importlib.import_module(f"{package.name}.serve").serve(*arguments)
