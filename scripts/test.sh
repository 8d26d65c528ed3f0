#!/usr/bin/env bash
# Run the tests. Further arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/venv.sh"
use_venv ".[dev]"

exec python -m pytest --numprocesses=2 --dist=loadfile "$@"
