"""Importing this says so if a package of the caller's hides one of ours."""

import importlib.util
from pathlib import Path

for _name in ("spec", "conformance"):
    _found = importlib.util.find_spec(_name)
    _origin = Path(_found.origin or "") if _found else Path()
    if _origin.resolve().parent.parent != Path(__file__).resolve().parents[1]:
        raise ImportError(
            f"seqconform needs its own package `{_name}`, which {_origin} hides. Rename that, or "
            "use the `seqconform` command, which it does not disturb"
        )
