# Sourced by the other scripts. Makes .venv with the extras in $1, and activates it.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
venv="${LATENTLINK_VENV:-$root/.venv}"
installed="$venv/.installed-$1"
if ! cmp -s "$root/pyproject.toml" "$installed"; then
    [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/python" -m pip install --disable-pip-version-check --quiet -e "$root[$1]"
    cp "$root/pyproject.toml" "$installed"
fi
export PATH="$venv/bin:$PATH"
