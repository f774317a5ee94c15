name: Stand-in for actions/checkout
description: Copies the folder named by STAND_IN_PROJECT into the workspace.
runs:
  using: composite
  steps:
    - shell: bash
      run: cp -R "$STAND_IN_PROJECT/." .
