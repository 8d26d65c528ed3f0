# Sourced by the other scripts. Goes to the project's folder and activates .venv, which it makes and
# fills first if need be. Its argument names what to install: "." or ".[dev]".
use_venv() {
    cd "$(dirname "${BASH_SOURCE[0]}")/.."
    if [ ! -x .venv/bin/pip ]; then
        local python
        for python in "${PYTHON:-python3}" python3.13 python3.12 python3.11 ""; do
            if [ -z "$python" ]; then
                echo "alexnet needs Python 3.11 to 3.13. Install one, and name it in PYTHON." >&2
                exit 1
            fi
            "$python" -c 'import sys; assert (3, 11) <= sys.version_info < (3, 14)' 2>/dev/null && break
        done
        "$python" -m venv .venv
    fi
    # The stamp is written last, so an install that was cut short is taken up again.
    local stamp=".venv/installed-$(echo "$1" | cat - pyproject.toml | cksum | cut -d' ' -f1)"
    if [ ! -e "$stamp" ]; then
        echo "Installing into .venv; PyTorch is a large download." >&2
        .venv/bin/python -m pip install --quiet --editable "$1"
        touch "$stamp"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}
