#!/usr/bin/env bash
# The authors' quick CIFAR-10 net on three seeds.
source "$(dirname "$0")/common.sh"

python -m alexnet.train -m experiment=cifar_quick "${cifar[@]}" seed=0,1,2 "run_dir=$RUNS/cifar-quick"
keep_runs "$RUNS/cifar-quick" results/cifar-quick
