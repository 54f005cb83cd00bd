name: Tests

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
%managed%
  envgrid-plan:
    name: Plan
    runs-on: %labels%
    defaults: { run: { shell: bash } }
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: %checkout%
      - name: Install envgrid
        run: %install%
      - name: List the jobs
        id: plan
        run: |
          matrix=$(%envgrid% ci matrix --format github)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  envgrid-report:
    name: All cells
    needs: [envgrid-plan, envgrid-cell]
    # A job that is skipped would count as passed.
    if: always()
    runs-on: %labels%
    defaults: { run: { shell: bash } }
    steps:
      - uses: %checkout%
      - name: Install envgrid
        run: %install%
      - uses: %download-artifact%
        with:
          pattern: envgrid-*
          path: "%results%"
      - name: Report
        env:
          JOBS: ${{ needs.envgrid-cell.result }}
        run: |
          %envgrid% report %collected% --complete%allow-reused%
          test "$JOBS" = success

  envgrid-cell:
    name: ${{ matrix.name }}
    needs: envgrid-plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.envgrid-plan.outputs.matrix) }}
    runs-on: ${{ %runs-on% }}
    defaults: { run: { shell: bash } }
    env:
      ENVGRID_JOB_ID: ${{ matrix.id }}
      ENVGRID_JOB_AS_OF: ${{ matrix.as-of }}
      ENVGRID_JOB_SHARD: ${{ matrix.shard }}
    steps:
      - uses: %checkout%
      - name: Install envgrid
        run: %install%
      - name: Work out the cache keys
        id: keys
        run: |
          %envgrid% key "$ENVGRID_JOB_ID" --as-of "$ENVGRID_JOB_AS_OF" --format github >> "$GITHUB_OUTPUT"
      - name: Cache deps
        id: deps
        if: steps.keys.outputs.deps-key != ''
        uses: %cache%
        with:
          key: ${{ steps.keys.outputs.deps-key }}
          restore-keys: ${{ steps.keys.outputs.deps-restore-keys }}
          path: ${{ steps.keys.outputs.deps-paths }}
      - name: Cache assets
        id: assets
        if: steps.keys.outputs.assets-key != ''
        uses: %cache%
        with:
          key: ${{ steps.keys.outputs.assets-key }}
          restore-keys: ${{ steps.keys.outputs.assets-restore-keys }}
          path: ${{ steps.keys.outputs.assets-paths }}
      - name: Cache keep
        id: keep
        if: steps.keys.outputs.keep-key != ''
        uses: %cache%
        with:
          key: ${{ steps.keys.outputs.keep-key }}
          restore-keys: ${{ steps.keys.outputs.keep-restore-keys }}
          path: ${{ steps.keys.outputs.keep-paths }}
%affected%      - name: Cache results
%affected%        uses: %cache%
%affected%        with:
%affected%          key: ${{ steps.keys.outputs.results-key }}
%affected%          restore-keys: ${{ steps.keys.outputs.results-restore-keys }}
%affected%          path: ${{ steps.keys.outputs.results-paths }}
      - run: %before%
      - name: Run the cell
        id: cell
        run: |
          trap 'echo "exit-code=$?" >> "$GITHUB_OUTPUT"' EXIT
          %envgrid% run "$ENVGRID_JOB_ID" --as-of "$ENVGRID_JOB_AS_OF"%locked% --install-system \
%affected%            ${{ github.event_name == 'pull_request' && '--affected' || '--audit' }} \
            ${ENVGRID_JOB_SHARD:+--shard "$ENVGRID_JOB_SHARD"}
      - name: Collect the results
        if: always()
        run: |
          %envgrid% ci collect "$ENVGRID_JOB_ID"
      - name: Keep the results
        if: always()
        uses: %upload-artifact%
        with:
          name: envgrid-${{ matrix.name }}
          path: "%results%/${{ matrix.name }}"
          include-hidden-files: true
          overwrite: true
%save-caches%
