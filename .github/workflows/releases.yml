name: Releases

on:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: releases

jobs:
  measure:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: write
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
      - id: newest
        run: |
          name=$(.venv/bin/kernelwatch releases --add-newest)
          echo "name=$name" >>"$GITHUB_OUTPUT"
      # Runners differ, so the release before is measured again beside the new one.
      - if: steps.newest.outputs.name
        env:
          NAME: ${{ steps.newest.outputs.name }}
        run: |
          # asv exits with 2 if a case crashed, and check with 1 for a regression. Both are news.
          .venv/bin/asv run "$NAME^..$NAME" || [ $? = 2 ]
          .venv/bin/kernelwatch check "$NAME^" "$NAME" --budget 1800 --markdown "$GITHUB_STEP_SUMMARY" || [ $? = 1 ]
          .venv/bin/asv publish
          git add releases.toml results html
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' commit -m "Record $NAME"
          git push
      - run: .venv/bin/asv publish
      - uses: actions/upload-pages-artifact@v3
        with:
          path: html

  publish:
    needs: measure
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v4
