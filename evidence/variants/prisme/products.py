"""The reference with its matrix products on tensor cores."""

from evidence.catalog import Operations, entry
from evidence.variants.narrow_products import SIXTEEN_BITS, TF32, on_tensor_cores
from seqconform.impls.reference.prisme.adapter import OPERATIONS


@entry(dtypes=TF32)
def tf32_products() -> Operations:
    """Each matrix product rounds its operands to TF32, forwards and backwards."""
    return on_tensor_cores(OPERATIONS)


@entry(dtypes=SIXTEEN_BITS)
def narrow_products() -> Operations:
    """Each matrix product takes and gives the 16-bit dtype, and so does each operation."""
    return on_tensor_cores(OPERATIONS)
