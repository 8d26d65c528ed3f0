#!/usr/bin/env bash
# The authors' quick CIFAR-10 net on three seeds, and then under each other strategy with a new seed.
source "$(dirname "$0")/common.sh"

python -m alexnet.train -m experiment=cifar_quick "${cifar[@]}" seed=0,1,2 "run_dir=$RUNS/cifar-quick"
keep_runs "$RUNS/cifar-quick" results/cifar-quick

seed=3
for strategy in split data hybrid pipeline; do
    python -m alexnet.train experiment=cifar_quick "${cifar[@]}" "parallel=$strategy" \
        "seed=$((seed++))" "run_dir=$RUNS/cifar-quick-$strategy"
    cp "$RUNS/cifar-quick-$strategy/metrics.json" "results/cifar-quick/$strategy.json"
done
