"""Times `compiled` beside its peers. Run `python -m benchmarks`.

See docs/reference/performance.md.
"""
