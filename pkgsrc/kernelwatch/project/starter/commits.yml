name: Commits

on:
  push:
    branches: [main]

permissions:
  contents: read

concurrency: releases

jobs:
  measure:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/setup
      # Runners differ, so the commits before are measured again beside the new one. asv exits with
      # 2 if a case crashed, which is news.
      - run: |
          .venv/bin/asv run "HEAD --max-count=6" -b "'cpu', .*'tunedops'" || [ $? = 2 ]
      - run: |
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
          git add results
          git commit --quiet -m "Record $(git rev-parse --short HEAD)"
          for _ in 1 2 3 4 5; do
            git pull --quiet --rebase
            git push --quiet && exit
          done
          exit 1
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
