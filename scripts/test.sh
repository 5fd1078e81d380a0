#!/usr/bin/env bash
# Installs latentlink and its checkers into .venv, then runs the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh" dev
cd "$root"
exec pytest -n 2 --dist loadfile "$@"
