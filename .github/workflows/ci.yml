name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # A test that needs something from `may-lack` can be skipped. Any other skip fails the job.
        include:
          - os: ubuntu-24.04
          - os: macos-15
            may-lack: Python 3.6,Python 3.7,Python 3.8,Python 3.9,a second file system,Docker with the image that scripts/test builds
          - os: windows-2025
            may-lack: Python 3.6,Python 3.7,Python 3.8,Python 3.9,Python 3.10,Python 3.11,Python 3.13,cc,c++,Docker with the image that scripts/test builds
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults: { run: { shell: bash } }
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt && rustup default 1.100
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.10
            3.12
            3.13
            3.11
      - uses: mamba-org/setup-micromamba@v2
      - name: Install the Pythons that the runner lacks
        if: runner.os == 'Linux'
        run: |
          for version in 3.6.15 3.7.12 3.8.20 3.9.23; do
            micromamba create --yes --quiet --channel conda-forge --prefix ~/.pyenv/versions/$version python=$version
          done
      - run: scripts/test
        env:
          TESTS_MAY_LACK: ${{ matrix.may-lack }}
