"""Right implementations that round differently: `seqconform grade evidence.variants:NAME`."""

from evidence.catalog import Entry, look_up


def __getattr__(name: str) -> Entry:
    return look_up(__name__, name)
