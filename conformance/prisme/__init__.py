"""PRISME's checks.

A case is `neutral` when none of our readings shows in it: any faithful implementation of the
document gives our oracle's results there. Only such cases hold a `stated` or `derived` clause to
the oracle.
"""
