"""Wrong implementations that the suite must catch: `seqconform grade impls.mutants:NAME`."""

from impls.catalog import Entry, look_up


def __getattr__(name: str) -> Entry:
    return look_up(__name__, name)
