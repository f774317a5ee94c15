name: Stand-in for actions/cache/save
description: Packs the path into STAND_IN_CACHE as the real action would. Keys are write-once.
inputs:
  path:
    description: What to save.
  key:
    description: The key.
runs:
  using: composite
  steps:
    - shell: bash
      env:
        CACHED: ${{ inputs.path }}
        ENTRY: ${{ inputs.key }}
      run: |
        [ -e "$CACHED" ] && [ ! -e "$STAND_IN_CACHE/$ENTRY" ] || exit 0
        compress=gzip
        if command -v zstd >/dev/null; then compress='zstd -T0'; fi
        mkdir -p "$STAND_IN_CACHE"
        tar --posix -cf "$STAND_IN_CACHE/$ENTRY" --use-compress-program "$compress" \
          -C "$(dirname "$CACHED")" "$(basename "$CACHED")"
