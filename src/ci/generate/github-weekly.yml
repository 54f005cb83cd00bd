name: Weekly check of the dependencies' bounds

on:
  schedule:
    - cron: "23 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
%managed%
  envgrid-bounds:
    name: Check the bounds
    runs-on: %labels%
    defaults: { run: { shell: bash } }
    outputs:
      found: ${{ steps.check.outputs.found }}
    steps:
      - uses: %checkout%
      - name: Install envgrid
        run: %install%
      - name: Cache the last passing runs
        uses: %cache%
        with:
          key: envgrid-green-${{ github.run_id }}
          restore-keys: envgrid-green-
          path: "%state%/*/last-green.json"
      - run: %before%
      - name: Check
        id: check
        # The job passes if it has something to report, so that the cache is saved.
        run: |
          %envgrid% bounds --install-system && exit
          cat "%bounds%/bounds.md" >> "$GITHUB_STEP_SUMMARY"
          echo "found=true" >> "$GITHUB_OUTPUT"
      - name: Keep the patch and the account
        if: steps.check.outputs.found
        uses: %upload-artifact%
        with:
          name: envgrid-bounds
          path: "%bounds%"
          include-hidden-files: true
          overwrite: true

  # This is a separate job, so that new releases never run with permission to write.
  envgrid-propose:
    name: Report
    needs: envgrid-bounds
    if: needs.envgrid-bounds.outputs.found
    runs-on: %labels%
    defaults: { run: { shell: bash } }
    permissions: { contents: write, pull-requests: write }%proposing%
    steps:
      - uses: %checkout%%proposing%
      - name: Install envgrid%proposing%
        run: %install%%proposing%
      - uses: %download-artifact%
        with:
          name: envgrid-bounds
          path: "%bounds%"
      - name: Open or update the pull request%proposing%
        env:%proposing%
          GH_TOKEN: ${{ github.token }}%proposing%
        run: |%proposing%
          %envgrid% ci propose github%proposing%
      - name: Fail, so that the maintainers are told
        run: |
          echo "::error::The bounds of the dependencies need attention. See the summary of this run."
          exit 1
