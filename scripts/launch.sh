# Sourced by each step of action.yml: replaces the shell with the helper, so that it gets the
# runner's signals. The helper's step is $1.
# shellcheck shell=bash

python=${EVALSHIFT_ACTION_PYTHON:-}
too_old=3
# A build for another system can start and still lack the libraries behind these modules.
probe="import sys, _ssl, zlib; sys.exit($too_old * (sys.version_info < (3, 14)))"

usable() { [[ -n $1 ]] && "$1" -I -S -c "$probe" 2>/dev/null; }

stop() {
  echo "::error title=EvalShift::$1"
  exit 1
}

# setup-python leaves the job's environment alone, and so does not say where libpython is.
libraries=${LD_LIBRARY_PATH:-}
export EVALSHIFT_ACTION_JOB_LIBRARIES=$libraries
if [[ $python == */bin/* ]]; then
  libraries="${python%/bin/*}/lib${libraries:+:$libraries}"
fi

status=0
LD_LIBRARY_PATH=$libraries usable "$python" || status=$?

if ((status == 0)); then
  [[ -z $libraries ]] || export LD_LIBRARY_PATH=$libraries
elif [[ -z $python ]] || ((status == too_old)); then
  python=python3 # If it is new enough, the runner's own can report that ours is missing.
  if [[ $1 != abandon ]] || ! usable "$python"; then
    stop "no Python 3.14 was set up; check 'python-version'"
  fi
else
  # In a container job, setup-python gives a build for the host's C library.
  python=python3
  usable "$python" || stop "the Python that was set up does not start here, and there is no \
python3 of 3.14 on PATH. In a container job, use an image that has one, with pip."
  if [[ $1 == prepare ]]; then
    echo "The Python that was set up does not start here; using $(command -v "$python")"
  fi
fi

exec "$python" -E -S -X utf8 "$GITHUB_ACTION_PATH/scripts/evalshift_action.py" "$1"
