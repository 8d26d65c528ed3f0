#!/usr/bin/env bash
# Train a small net on generated images under single, split and data, and compare the runs.
# Further arguments are config overrides.
set -euo pipefail
source "$(dirname "$0")/venv.sh"
use_venv .

exec python -m alexnet.compare experiment=first "$@"
