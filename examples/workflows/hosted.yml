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
  evalshift:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: evalshift/evalshift-action@v0
        with:
          token: ${{ secrets.EVALSHIFT_TOKEN }}
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
