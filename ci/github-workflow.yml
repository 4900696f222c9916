# Hosted CI. To turn it on, copy this file to .github/workflows/.
# Every change goes through .ci/run. The long jobs run each night and on request, in shards.
name: ringlab

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run
        env:
          RINGLAB_BASE: ${{ github.event.pull_request.base.sha }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: |
            target/ringlab/report.html
            target/ringlab/quick.xml
            target/ringlab/precheckin

  long:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        script: [host-tests, sanitize, coverage]
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.script }}
      - run: scripts/install-tools
      - run: scripts/${{ matrix.script }}
        env:
          RINGLAB_REQUIRE: tools

  random-clusters:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: cargo run --release -- sim random --seed "${GITHUB_RUN_ID}0000000" --duration 1h --minimize smallest.yaml
      - uses: actions/upload-artifact@v4
        if: ${{ failure() }}
        with:
          name: smallest-failure
          path: smallest.yaml

  mutants:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        shard: [0, 1, 2, 3, 4, 5, 6, 7]
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: scripts/install-tools
      - run: scripts/mutants --shard ${{ matrix.shard }}/${{ strategy.job-total }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: journals-${{ matrix.shard }}
          path: target/ringlab/mutants/*/journal.jsonl

  # A floor is judged on a unit's whole set of mutants, so the shards' journals are joined and the run is resumed.
  mutation-score:
    needs: mutants
    if: ${{ !cancelled() && needs.mutants.result != 'skipped' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: scripts/install-tools
      - uses: actions/download-artifact@v4
        with:
          pattern: journals-*
          path: target/shards
      - name: Join the journals
        run: |
          for journal in target/shards/*/*/journal.jsonl; do
            folder=target/ringlab/mutants/$(basename "$(dirname "$journal")")
            mkdir -p "$folder"
            cat "$journal" >>"$folder/journal.jsonl"
          done
      - run: scripts/mutants
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: mutation-report
          path: target/ringlab/report.html
