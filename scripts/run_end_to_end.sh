#!/usr/bin/env bash
# Installs latentlink into .venv, then runs the demo, or the config given as the first argument.
set -euo pipefail
source "$(dirname "$0")/environment.sh" baselines,export
if [ $# -eq 0 ] || [[ "$1" == -* ]]; then
    exec latentlink demo "$@"
fi
exec latentlink run "$@"
