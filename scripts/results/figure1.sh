#!/usr/bin/env bash
# The paper's figure 1: ReLU against tanh on CIFAR-10.
source "$(dirname "$0")/common.sh"

RUNS=$RUNS python scripts/results/figure1.py "${cifar[@]}"
