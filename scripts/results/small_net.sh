#!/usr/bin/env bash
# Each part of the modern recipe, on a small CIFAR-10 net.
source "$(dirname "$0")/common.sh"

RUNS=$RUNS python scripts/results/small_net.py "${cifar[@]}"
