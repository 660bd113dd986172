# docs/nightly.md says how to set this up. tests/project/test_nightly.py runs the steps that have an id, on the CPU.
# Self-hosted runners belong in a private repository, and need version 2.327.1 or later for these actions.
name: Nightly benchmarks

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly-benchmarks

defaults:
  run:
    shell: bash

env:
  SWEEP: nightly
  DEVICE: cuda
  THRESHOLD: 5%
  PROCESSES: 10 # With these, measuring both builds in turns takes no longer than two plain runs.
  HUNT_BUDGET: 5m
  HUNT_FAILS_THE_JOB: "false" # With true, a hunt that does not exit 0 fails the night.
  STALE_AFTER: 4 days
  STABLE_INDEX: https://download.pytorch.org/whl/cu130
  NIGHTLY_INDEX: https://download.pytorch.org/whl/nightly/cu130

jobs:
  # Once, so that every shard measures the same two builds.
  builds:
    if: vars.BAGBENCH_RUNNER != ''
    runs-on: ubuntu-latest
    outputs:
      stable: ${{ steps.newest.outputs.stable }}
      nightly: ${{ steps.newest.outputs.nightly }}
      previous: ${{ steps.previous.outputs.previous }}
    steps:
      - uses: actions/checkout@v5
      - id: previous
        name: Find the reference of the last night
        run: |
          if git fetch --depth 1 --filter=blob:none origin bagbench-history; then
            echo "previous=$(git show FETCH_HEAD:reference.txt | head -n 1)" >> "$GITHUB_OUTPUT"
          fi
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install --upgrade pip
      - id: newest
        run: |
          stable=$(pip index versions torch --json --index-url "$STABLE_INDEX" | jq -er .latest)
          nightly=$(pip index versions torch --json --pre --index-url "$NIGHTLY_INDEX" | jq -er .latest)
          # The index of a retired CUDA version serves its last nightly for ever.
          [[ $nightly =~ \.dev([0-9]{8}) && ${BASH_REMATCH[1]} -ge $(date -u -d "$STALE_AFTER ago" +%Y%m%d) ]] || {
            echo "::error::The newest nightly, $nightly, is over $STALE_AFTER old. Check NIGHTLY_INDEX."
            exit 1
          }
          printf 'stable=%s\nnightly=%s\n' "$stable" "$nightly" >> "$GITHUB_OUTPUT"

  measure:
    needs: builds
    runs-on: ${{ vars.BAGBENCH_RUNNER }}
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      STABLE: ${{ needs.builds.outputs.stable }}
      NIGHTLY: ${{ needs.builds.outputs.nightly }}
      PREVIOUS: ${{ needs.builds.outputs.previous }}
      SHARD: ${{ matrix.shard }}
      SHARDS: ${{ strategy.job-total }}
    steps:
      - id: exposure
        name: Check that strangers cannot reach this runner
        env:
          VISIBILITY: ${{ github.event.repository.visibility }}
        run: |
          if [ "$RUNNER_ENVIRONMENT" = self-hosted ] && [ "$VISIBILITY" = public ]; then
            echo "::warning title=Exposed runner::A pull request to this public repository can run code on this machine. Move the runner to a private copy, as docs/nightly.md describes."
          fi
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - id: measure
        name: Measure the nightly in turns with the stable build
        # Status 1 is a failed case, and 3 is one that lacked its GPU. The gate reports both.
        # A crash can give either status too, but then no whole run.
        run: |
          out=shards/$SHARD.json
          references=(--reference "$STABLE")
          # One night against both references carries the history across an upgrade.
          if [ "${PREVIOUS:-$STABLE}" != "$STABLE" ]; then
            references=(--reference "$PREVIOUS" "${references[@]}")
          fi
          rm -f "$out"
          bagbench run --sweep "$SWEEP" --device "$DEVICE" --shard "$SHARD/$SHARDS" --processes "$PROCESSES" \
            --build "$NIGHTLY" --index-url "$NIGHTLY_INDEX" "${references[@]}" --reference-index-url "$STABLE_INDEX" \
            --out "$out" || [[ $? = [13] ]]
          grep -q '"partial":false' "$out"
      - uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}
          path: shards
          overwrite: true

  judge:
    needs: [builds, measure]
    runs-on: ${{ vars.BAGBENCH_RUNNER }}
    permissions:
      contents: write
    env:
      STABLE: ${{ needs.builds.outputs.stable }}
      NIGHTLY: ${{ needs.builds.outputs.nightly }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - id: merge
        name: Join the shards
        run: bagbench merge shards --out report/nightly.json
      - id: fetch
        name: Fetch the history
        # Status 2 means that the branch does not exist yet.
        run: |
          git worktree prune
          git worktree add --detach --no-checkout history
          if git ls-remote --exit-code origin refs/heads/bagbench-history; then
            git -C history fetch --depth 1 origin bagbench-history
            git -C history reset --hard FETCH_HEAD
          else
            [ $? = 2 ]
            git -C history switch --orphan "history-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          fi
      - id: gate
        name: Judge, and confirm suspects side by side
        run: |
          status=0
          bagbench gate report/nightly.json --history history --keep --against-reference \
            --accepted accepted.toml --threshold "$THRESHOLD" \
            --base "$STABLE" --base-index-url "$STABLE_INDEX" --new "$NIGHTLY" --new-index-url "$NIGHTLY_INDEX" \
            --out-dir report/confirmation --html report/index.html --markdown report/summary.md \
            --junit report/junit.xml || status=$?
          case $status in
            0) ;;
            1) echo "::error title=Regression::The nightly is slower, or a case fails. The summary says where to start." ;;
            3) echo "::error title=No answer::Evidence is missing, so the build is not blamed. Check the job and its machines." ;;
            *) echo "::error title=Nothing was judged::The gate refused its input. Its log names the cause." ;;
          esac
          exit "$status"
      - id: summary
        name: Publish the summary
        if: ${{ !cancelled() && hashFiles('report/summary.md') != '' }}
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Publish the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: report
          overwrite: true
      - id: keep
        name: Keep the history
        if: ${{ !cancelled() && steps.fetch.outcome == 'success' }}
        run: |
          cd history
          git add --all
          git diff --cached --quiet && exit
          echo "$STABLE" > reference.txt
          git add reference.txt
          git -c user.name=bagbench -c user.email=bagbench@localhost commit --quiet --message "Add torch $NIGHTLY"
          git push origin HEAD:refs/heads/bagbench-history

  # A job of its own, so that the night is judged whatever a hunt finds.
  hunt:
    needs: [builds, judge]
    if: ${{ !cancelled() && needs.builds.result == 'success' }}
    runs-on: ${{ vars.BAGBENCH_RUNNER }}
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      STABLE: ${{ needs.builds.outputs.stable }}
      NIGHTLY: ${{ needs.builds.outputs.nightly }}
      SHARD: ${{ matrix.shard }}
      SHARDS: ${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - id: hunt
        name: Hunt for the cases that the sweep lacks
        run: |
          rm -rf hunt
          status=0
          bagbench hunt "device=$DEVICE" --budget "$HUNT_BUDGET" --seed $((GITHUB_RUN_NUMBER * SHARDS + SHARD)) \
            --base "$STABLE" --base-index-url "$STABLE_INDEX" --new "$NIGHTLY" --new-index-url "$NIGHTLY_INDEX" \
            --markdown hunt/draft.md --html hunt/index.html --json hunt/findings.json --out hunt/findings.toml \
            || status=$?
          if [ -f hunt/draft.md ]; then
            cat hunt/draft.md >> "$GITHUB_STEP_SUMMARY"
          fi
          case $status in
            0) ;;
            1) echo "::warning title=The hunt found a regression::The summary has its condition and its script." ;;
            *) echo "::warning title=The hunt has no answer::Its log names the cause." ;;
          esac
          if [ "$HUNT_FAILS_THE_JOB" = true ]; then
            exit "$status"
          fi
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: hunt-${{ matrix.shard }}
          path: hunt
          overwrite: true
