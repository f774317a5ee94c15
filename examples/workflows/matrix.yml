# Runs suites side by side. Make `all-suites` the required check: the commit status cannot know
# of a job that is still queued.
name: evals
on:
  pull_request:
    types: [opened, synchronize, reopened, edited] # `edited` is also a change of base
  push:
    branches: [main] # records the baseline
concurrency: # a push to a pull request cancels the run for its last push, and no other
  group: ${{ github.workflow }}-${{ github.event.action == 'synchronize' && github.ref || github.run_id }}
  cancel-in-progress: true
permissions: {}
jobs:
  suite:
    permissions:
      contents: read
      pull-requests: write
      statuses: write
    strategy:
      fail-fast: false
      matrix:
        suite: [support, billing]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: evalshift/evalshift-action@v0
        with:
          token: ${{ secrets.EVALSHIFT_TOKEN }}
          suite-name: ${{ matrix.suite }}
          paths: auto
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

  all-suites:
    needs: suite
    if: always() # GitHub counts a skipped job as passed
    runs-on: ubuntu-latest
    steps:
      - run: test "$RESULT" = success
        env:
          RESULT: ${{ needs.suite.result }}
