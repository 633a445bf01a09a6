"""Wrong implementations that the suite must catch: `seqconform grade evidence.mutants:NAME`."""

from evidence.catalog import Entry, look_up


def __getattr__(name: str) -> Entry:
    return look_up(__name__, name)
