"""Times `compiled` beside its peers. Run `python -m benchmarks`; see docs/performance.md."""
