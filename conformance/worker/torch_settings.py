"""Notices when a call leaves one of torch's settings for the whole process changed."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

DREW = "drew from torch's global generator"
_FIRST_SEED = 20_240_917  # any that code is unlikely to set


class Settings:
    """Made once the adapter is imported, since it may choose any settings then."""

    def __init__(self, torch: Any) -> None:
        self._torch, self._seeds = torch, itertools.count(_FIRST_SEED)
        self._accessors: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
            "default dtype": (torch.get_default_dtype, torch.set_default_dtype),
            "gradient mode": (torch.is_grad_enabled, torch.set_grad_enabled),
            "precision of float32 products": (
                torch.get_float32_matmul_precision,
                torch.set_float32_matmul_precision,
            ),
            "choice of deterministic algorithms": (
                torch.are_deterministic_algorithms_enabled,
                torch.use_deterministic_algorithms,
            ),
            "anomaly detection": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        }
        self._at_load = self._read()

    @contextlib.contextmanager
    def watched(self, effects: list[str]) -> Iterator[None]:
        """Add to `effects` what the code within has changed.

        It starts from the settings at load, or an earlier call's change would hide the same again.
        """
        generator, seed = self._torch.default_generator, next(self._seeds)
        found, found_state = self._read(), generator.get_state()
        self._write({**self._at_load, "gradient mode": found["gradient mode"]})
        before, state = self._read(), generator.manual_seed(seed).get_state()
        try:
            yield
            effects += [
                f"left torch's {name} at {value}"
                for name, value in self._read().items()
                if value != before.get(name, value)
            ]
            if generator.initial_seed() != seed:
                effects.append("seeded torch's global generator")
            elif not generator.get_state().equal(state):
                effects.append(DREW)
        finally:
            self._write(found)
            generator.set_state(found_state)

    def _read(self) -> dict[str, Any]:
        values = {}
        for name, (get, _) in self._accessors.items():
            with contextlib.suppress(RuntimeError):  # a precision that was set for one backend
                values[name] = get()
        return values

    def _write(self, values: dict[str, Any]) -> None:
        for name, value in self._read().items():
            if values.get(name, value) != value:
                self._accessors[name][1](values[name])
