name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm # for Debian's Chromium and Slurm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/cache@v4
        with:
          path: ~/.cache/kernelwatch/wheels
          key: wheels-container-${{ hashFiles('releases.toml') }}
      - run: git config --global safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
