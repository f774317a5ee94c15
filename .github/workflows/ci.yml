name: ci

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version-file: .python-version
      - name: Install micromamba, which fetches the programs that some tests need
        env:
          GH_TOKEN: ${{ github.token }}
          # Of bin/micromamba in conda-forge's package of the same version, for linux-64.
          SHA256: 366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
        run: |
          gh release download 2.9.0-0 --repo mamba-org/micromamba-releases \
            --pattern micromamba-linux-64 --output "$RUNNER_TEMP/micromamba"
          sha256sum --check --strict <<< "$SHA256  $RUNNER_TEMP/micromamba"
          sudo install "$RUNNER_TEMP/micromamba" /usr/local/bin
      - run: .ci/run

  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version-file: .python-version
      - run: python3 -m pip install --require-hashes --requirement scripts/dev/locks/audit.txt
      - name: Audit each lock
        run: >-
          printf '%s\n' scripts/evalshift_ci/cli/locks/{cli,uv}.txt scripts/dev/locks/*.txt |
          xargs --verbose --max-args=1 pip-audit --strict --disable-pip --requirement

  cli-contract:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version-file: .python-version
      - run: scripts/cli_contract.sh

  self-test:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    env:
      OPENAI_API_KEY: sk-loopback-provider-key
      LITELLM_LOCAL_MODEL_COST_MAP: "True"
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version-file: .python-version
      - name: Write two projects and start the scripted model
        id: model
        run: python scripts/dev self_test .cache/self-test

      - name: Gate the passing project
        id: green
        uses: ./
        env:
          OPENAI_API_BASE: ${{ steps.model.outputs.api-base }}
        with:
          hosted: false
          github-token: ""
          compare-base: false
          config: .cache/self-test/passing/evalshift.yaml

      - name: Gate the failing project
        id: red
        continue-on-error: true
        uses: ./
        env:
          OPENAI_API_BASE: ${{ steps.model.outputs.api-base }}
        with:
          hosted: false
          github-token: ""
          compare-base: false
          config: .cache/self-test/failing/evalshift.yaml

      - name: Expect one pass, and one failure that is a verdict and no crash
        env:
          GREEN: ${{ steps.green.outcome }} ${{ steps.green.outputs.verdict }}
          RED: ${{ steps.red.outcome }} ${{ steps.red.outputs.verdict }}
        run: |
          set -x
          test "$GREEN" = "success pass"
          test "$RED" = "failure fail"
