#!/usr/bin/env bash
# Train the tiny net on synthetic images under single, split and data, and compare the runs.
# Further arguments are config overrides.
set -euo pipefail
source "$(dirname "$0")/venv.sh"
use_venv .

# With one GPU, split and data would be refused: there, all three run on the CPU.
device=$(python -c 'import torch; print("cuda" if torch.cuda.device_count() > 1 else "cpu")')
exec python -m alexnet.compare experiment=first "device=$device" "$@"
