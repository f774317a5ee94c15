# Sourced by each step of action.yml: replaces the shell with the helper, so that it gets the
# runner's signals. The helper's step is $1.
# shellcheck shell=bash

python=${EVALSHIFT_ACTION_PYTHON:-}
new_enough='import sys; sys.exit(sys.version_info < (3, 11))'

# setup-python leaves the job's environment alone, and so does not say where libpython is.
if [[ $python == */bin/* ]]; then
  export LD_LIBRARY_PATH="${python%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi

if [[ -z $python ]] || ! "$python" -I -S -c "$new_enough"; then
  if [[ $1 != abandon ]]; then
    echo "::error title=EvalShift::input 'python-version' must be 3.11 or later"
    exit 1
  fi
  python=python3 # the runner's own, to report that ours is missing
fi

exec "$python" -E -S -X utf8 "$GITHUB_ACTION_PATH/scripts/evalshift_action.py" "$1"
