"""Right implementations that round differently: `seqconform grade impls.variants:NAME`."""

from impls.catalog import Entry, look_up


def __getattr__(name: str) -> Entry:
    return look_up(__name__, name)
