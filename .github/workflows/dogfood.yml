# By hand only: it calls real models and hosted EvalShift, which costs money.
name: dogfood

on: workflow_dispatch

permissions: {}

jobs:
  dogfood:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      statuses: write # the action's commit status
    env:
      HAS_SECRETS: ${{ secrets.EVALSHIFT_TOKEN != '' && secrets.GEMINI_API_KEY != '' }}
    steps:
      - if: env.HAS_SECRETS != 'true'
        run: echo "::warning::Nothing ran. Add the secrets EVALSHIFT_TOKEN and GEMINI_API_KEY."

      - if: env.HAS_SECRETS == 'true'
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false

      - if: env.HAS_SECRETS == 'true'
        id: evalshift
        uses: ./
        env:
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
        with:
          token: ${{ secrets.EVALSHIFT_TOKEN }}
          config: examples/dogfood/evalshift.yaml
          suite: examples/dogfood/golden.jsonl
          fail-on: never
          comment: "false"

      - if: env.HAS_SECRETS == 'true'
        name: Check the outputs
        env:
          RUN_ID: ${{ steps.evalshift.outputs.run_id }}
          RUN_URL: ${{ steps.evalshift.outputs.run_url }}
          CONCLUSION: ${{ steps.evalshift.outputs.conclusion }}
        run: |
          set -x
          test -n "$RUN_ID"
          test "${RUN_URL:0:8}" = https://
          test "$CONCLUSION" = success || test "$CONCLUSION" = failure
