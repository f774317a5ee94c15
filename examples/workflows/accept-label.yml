# Someone with write access can accept a commit's regression by adding a label. Make the job
# `evalshift` the required check, and give it no `if:`, as GitHub counts a skipped job as passed.
name: evals
on:
  pull_request:
    types: [opened, synchronize, reopened, edited, labeled, unlabeled]
  merge_group:
concurrency: # a push to a pull request cancels the run for its last push, and no other
  group: ${{ github.workflow }}-${{ github.event.action == 'synchronize' && github.ref || github.run_id }}
  cancel-in-progress: true
permissions:
  contents: read
  pull-requests: write
  statuses: write
jobs:
  evalshift:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: evalshift/evalshift-action@v0
        with:
          hosted: false
          paths: auto
          accept-label: accept-regression
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
