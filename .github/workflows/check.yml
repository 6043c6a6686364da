name: Check

on:
  pull_request:
    paths: [pkgsrc/tunedops/**]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      KERNELWATCH_COMPILE: "0"
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/setup
      # HEAD is the pull request merged into its base, and so HEAD^ is that base.
      - run: >-
          .venv/bin/kernelwatch check HEAD^ HEAD -b "'cpu', .*'tunedops'" --budget 900 --no-save --explain
          --markdown "$GITHUB_STEP_SUMMARY" --junit check.xml
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: check
          path: check.xml
