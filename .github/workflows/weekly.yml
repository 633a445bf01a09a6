# What CI has no time for.
name: Weekly

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  session:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        session:
          - conformance # with reference's ThRetNet, and the engine under Inductor
          - slow_tests
          - mutants -- --slow
          - triton
          - asan
          - oldest_adapter
          - lowest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.session == 'oldest_adapter'
      - run: pip install -c constraints.txt nox
      - run: nox -s ${{ matrix.session }}
