"""Started by file path. Loads this folder under a private name, so no user package is shadowed."""

import importlib
import importlib.util
import sys
from pathlib import Path

folder = Path(__file__).resolve().parent
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
package = importlib.util.spec_from_file_location("_seqconform_worker", folder / "__init__.py")
assert package is not None
sys.modules[package.name] = importlib.util.module_from_spec(package)
importlib.import_module(f"{package.name}.keeper").fork_worker()  # before NumPy starts threads
importlib.import_module(f"{package.name}.serve").serve()
