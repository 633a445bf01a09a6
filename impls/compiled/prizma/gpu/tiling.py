"""How the memories [heads, V, K] are shared out among a kernel's programs."""

from dataclasses import dataclass

import triton

_LARGEST_TILE = 2**20  # Triton's limit on the elements of a tensor
CELLS_PER_WARP = 512
INTERPRETER_CELLS = 2**16
_MOST_WARPS = 16
_MOST_ROW_BLOCKS = 8  # the backward pass keeps one copy of d_q and d_k for each


@dataclass(frozen=True)
class Tiling:
    """A program's share: `heads` memories, `rows` rows of each, and all of a row."""

    heads: int
    rows: int
    keys: int

    @classmethod
    def choose(cls, heads: int, values: int, keys: int, whole_heads: bool, cells: int) -> "Tiling":
        """Aim at tiles of `cells` elements. `whole_heads` keeps a memory's rows together."""
        all_heads, all_rows, width = map(triton.next_power_of_2, (heads, values, keys))
        rows = min(all_rows, max(cells // width, all_rows // _MOST_ROW_BLOCKS, 1))
        if whole_heads:
            rows = all_rows
        if rows * width > _LARGEST_TILE:
            raise NotImplementedError(f"a memory of V={values} by K={keys} fits no Triton tile")
        return cls(min(all_heads, max(cells // (rows * width), 1)), rows, width)

    @property
    def cells(self) -> int:
        return self.heads * self.rows * self.keys

    def grid(self, heads: int, values: int) -> tuple[int, int]:
        return triton.cdiv(heads, self.heads), triton.cdiv(values, self.rows)

    def options(self) -> dict[str, int]:
        warps = min(max(self.cells // CELLS_PER_WARP, 1), _MOST_WARPS)
        return {"HEADS": self.heads, "ROWS": self.rows, "KEYS": self.keys, "num_warps": warps}


def preferred_cells() -> int:
    """A GPU wants many programs of one warp. The interpreter runs them in turn, so it wants few."""
    return INTERPRETER_CELLS if triton.knobs.runtime.interpret else CELLS_PER_WARP
