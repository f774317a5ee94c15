# Three jobs, so that the new CLI's code never runs beside a token that can write.
name: bump-cli-pin

on:
  schedule:
    - cron: "17 6 * * *"
  workflow_dispatch:
    inputs:
      version:
        description: The evalshift release to pin, even an older one. Empty for the newest.
  repository_dispatch:
    types: [evalshift-cli-release]

permissions:
  contents: read

concurrency: bump-cli-pin

jobs:
  choose:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      old: ${{ steps.bump.outputs.old }}
      new: ${{ steps.bump.outputs.new }}
      lock: ${{ steps.bump.outputs.lock }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version-file: .python-version
      - id: bump
        env:
          VERSION: ${{ inputs.version || github.event.client_payload.version }}
          BY_HAND: ${{ inputs.version }}
        run: python3 scripts/bump_cli_pin.py ${BY_HAND:+--allow-downgrade} -- "$VERSION"

  # The only job that runs the new CLI. All that it hands on is a list of file names.
  validate:
    needs: choose
    if: needs.choose.outputs.new != ''
    runs-on: ubuntu-latest
    timeout-minutes: 60
    outputs:
      imports: ${{ steps.pack.outputs.imports }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version-file: .python-version
      - env:
          VERSION: ${{ needs.choose.outputs.new }}
          LOCK: ${{ needs.choose.outputs.lock }}
        run: python3 scripts/bump_cli_pin.py "$VERSION" --allow-downgrade --lock="$LOCK"
      - run: scripts/cli_contract.sh
      - run: python3 scripts/dev update_locks imports
      - run: python3 scripts/check.py
      - id: pack
        run: python3 scripts/bump_cli_pin.py --pack-imports

  propose:
    needs: [choose, validate]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write # to push the branch
      pull-requests: write # to open the pull request
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version-file: .python-version
      - env:
          VERSION: ${{ needs.choose.outputs.new }}
          LOCK: ${{ needs.choose.outputs.lock }}
          IMPORTS: ${{ needs.validate.outputs.imports }}
        run: >-
          python3 scripts/bump_cli_pin.py "$VERSION" --allow-downgrade --lock="$LOCK"
          --imports="$IMPORTS"
      - uses: peter-evans/create-pull-request@5f6978faf089d4d20b00c7766989d076bb2fc7f1 # v8.1.1
        with:
          # A pull request opened with the workflow's own token does not start ci.yml.
          token: ${{ secrets.BUMP_PR_TOKEN || github.token }}
          branch: bump/evalshift-${{ needs.choose.outputs.new }}
          delete-branch: true
          title: "chore(pin): evalshift ${{ needs.choose.outputs.old }} → ${{ needs.choose.outputs.new }}"
          commit-message: "chore(pin): evalshift ${{ needs.choose.outputs.old }} → ${{ needs.choose.outputs.new }}"
          body: |
            Moves the default CLI and its lock, and raises the action's patch version.
            The contract and the tests passed on it in [this run](${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}).

            Merging releases it to everyone on `@v0`.
