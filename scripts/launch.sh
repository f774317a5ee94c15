# Sourced by each step of action.yml: replaces the shell with the helper, so that it gets the
# runner's signals. The helper's step is $1.
# shellcheck shell=bash

python=${EVALSHIFT_ACTION_PYTHON:-}
new_enough='import sys; sys.exit(sys.version_info < (3, 11))'

# setup-python leaves the job's environment alone, and so does not say where libpython is.
if [[ $python == */bin/* ]]; then
  export LD_LIBRARY_PATH="${python%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi

usable() { [[ -n $1 ]] && "$1" -I -S -c "$new_enough" 2>/dev/null; }

if ! usable "$python"; then
  python=python3 # the runner's own will do for reporting that ours is missing
  if [[ $1 != abandon ]] || ! usable "$python"; then
    echo "::error title=EvalShift::no Python 3.11 or later was set up; check 'python-version'"
    exit 1
  fi
fi

exec "$python" -E -S -X utf8 "$GITHUB_ACTION_PATH/scripts/evalshift_action.py" "$1"
