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
    timeout-minutes: 165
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
      - id: newest
        run: |
          name=$(.venv/bin/kernelwatch releases --add-newest)
          echo "name=$name" >>"$GITHUB_OUTPUT"
      # Runners differ, so the release before is measured again beside the new one. A runner's 14 GB
      # hold two stacks, and each release needs the baseline's beside it.
      - if: steps.newest.outputs.name
        env:
          NAME: ${{ steps.newest.outputs.name }}
        run: |
          for release in "$NAME^" "$NAME"; do
            # asv exits with 2 if a case crashed, which is news.
            .venv/bin/asv run "$release" || [ $? = 2 ]
            .venv/bin/kernelwatch stacks remove --keep-pinned
          done
          .venv/bin/asv compare "$NAME^" "$NAME" --only-changed | sed 's/^/    /' >>"$GITHUB_STEP_SUMMARY"
      # It prints a line for each pair that it has stored. The next run tries those that are left.
      - id: pairs
        run: |
          tried=$(timeout --signal=INT 45m .venv/bin/kernelwatch releases --try-pairs) ||
            echo "::warning::Some libraries could not be tried with some releases of torch."
          if [ -n "$tried" ]; then
            echo "$tried"
            echo "tried=yes" >>"$GITHUB_OUTPUT"
          fi
      # Someone may push meanwhile, and html/ must be made from all that the branch then has.
      - if: steps.newest.outputs.name || steps.pairs.outputs.tried
        env:
          NAME: ${{ steps.newest.outputs.name || 'what works with what' }}
        run: |
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
          git add releases.toml results
          git commit --quiet -m "Record $NAME"
          site=html
          for _ in 1 2 3 4 5; do
            git pull --quiet --rebase
            .venv/bin/asv publish
            recorded=$(git rev-parse HEAD)
            # The pages are committed only where they have been before.
            [ -z "$(git ls-files -- "$site")" ] || git add -- "$site"
            git diff --cached --quiet || git commit --quiet -m "Publish $NAME"
            git push --quiet && exit
            git reset --quiet --hard "$recorded"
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

  # GitHub stops a public repository's schedule after 60 days without activity, and torch's releases
  # can be further apart. Enabling the workflow starts that count again.
  stay-scheduled:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    permissions:
      actions: write
    steps:
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh api --method PUT "repos/$GITHUB_REPOSITORY/actions/workflows/releases.yml/enable"
