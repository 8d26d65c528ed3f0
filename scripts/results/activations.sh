#!/usr/bin/env bash
# The paper's figure 1: how soon ReLU and tanh fit the training images, each at its best settings.
source "$(dirname "$0")/common.sh"

# Only the training error counts, so validation is cut short.
python scripts/results/activations.py "$RUNS/activations" results/activations \
    data.val_per_class=20 "${data[@]}"
