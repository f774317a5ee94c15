name: Stand-in for actions/cache/restore
description: Unpacks the entry with the key, or else the newest with the prefix, to the path.
inputs:
  path:
    description: Where to put it.
  key:
    description: The exact key.
  restore-keys:
    description: One prefix.
runs:
  using: composite
  steps:
    - shell: bash
      env:
        CACHED: ${{ inputs.path }}
        ENTRY: ${{ inputs.key }}
        PREFIX: ${{ inputs.restore-keys }}
      run: |
        archive=$STAND_IN_CACHE/$ENTRY
        [ -f "$archive" ] || archive=$(ls -t "$STAND_IN_CACHE/$PREFIX"* 2>/dev/null | head -n 1) || exit 0
        mkdir -p "$(dirname "$CACHED")"
        tar -xf "$archive" -C "$(dirname "$CACHED")"
