name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        target: [lint, runtimes browser node-example test, test-install]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # The tests read the latest release's manual from its commit.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make ${{ matrix.target }}
  # The commands that docs/guides/installing.md gives for a machine with no make.
  others:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.os == 'macOS'
        run: brew install libomp
      - run: python -m pip install --constraint constraints.txt ".[dev]"
      - run: mltk train mlp --onnx
      - run: python -m playwright install chromium
      - run: python -m pytest --numprocesses auto --maxprocesses 4
