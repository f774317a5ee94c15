name: evals
on:
  pull_request:
    types: [opened, synchronize, reopened, edited] # `edited` is also a change of base
  push:
    branches: [main] # records the baseline
concurrency: # a push to a pull request cancels the run for its last push, and no other
  group: ${{ github.workflow }}-${{ github.event.action == 'synchronize' && github.ref || github.run_id }}
  cancel-in-progress: true
permissions:
  contents: read
  pull-requests: write
  statuses: write
jobs:
  evalshift: # make this job the required check
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: evalshift/evalshift-action@v0
        with:
          token: ${{ secrets.EVALSHIFT_TOKEN }}
          paths: auto
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
