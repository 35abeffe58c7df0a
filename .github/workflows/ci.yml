name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"]
    # .ci/run installs Chromium from Debian, which needs root.
    container: python:${{ matrix.python }}-bookworm
    env:
      PYTHON: python${{ matrix.python }}
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
