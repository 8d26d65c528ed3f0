#!/usr/bin/env bash
# The four strategies: the tiny net for 10 epochs, and the full-size net for 40 steps.
source "$(dirname "$0")/common.sh"

compare() { python -m alexnet.compare 'strategies=[single,split,data,hybrid]' "$@" "${data[@]}"; }

compare experiment=tiny train.epochs=10 "run_dir=$RUNS/strategies" output=results/strategies
compare model=original recipe=short train.max_steps=40 data.train_per_class=256 data.val_per_class=16 \
    "run_dir=$RUNS/strategies-full-size" output=results/strategies-full-size
