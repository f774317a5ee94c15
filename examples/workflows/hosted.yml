name: evals
on:
  pull_request:
  push:
    branches: [main] # records the baseline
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
