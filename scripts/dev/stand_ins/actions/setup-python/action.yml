name: Stand-in for actions/setup-python
description: Offers the Python named by STAND_IN_PYTHON, and fails if that is not there.
inputs:
  python-version:
    description: Only printed.
  update-environment:
    description: Must be false.
outputs:
  python-path:
    description: The interpreter.
    value: ${{ steps.find.outputs.path }}
runs:
  using: composite
  steps:
    - id: find
      shell: bash
      env:
        UPDATE: ${{ inputs.update-environment }}
        VERSION: ${{ inputs.python-version }}
      run: |
        echo "Asked for Python $VERSION."
        test "$UPDATE" = false
        test -x "$STAND_IN_PYTHON"
        echo "path=$STAND_IN_PYTHON" >> "$GITHUB_OUTPUT"
