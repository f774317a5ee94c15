#!/usr/bin/env bash
# Fails when the CLI no longer has a flag, an output line or a field that the action relies on.
# Usage: cli_contract.sh [VERSION | --environment DIRECTORY]
exec python3 "$(dirname "$0")/dev" cli_contract "$@"
