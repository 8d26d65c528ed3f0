#!/usr/bin/env bash
# The authors' quick CIFAR-10 net on three seeds. For a copy as class folders, add
# data=folder data.root=FOLDER data.val=test.
source "$(dirname "$0")/common.sh"

python -m alexnet.train -m experiment=cifar_quick "${@:-data=cifar10}" seed=0,1,2 "run_dir=$RUNS/cifar-quick"
keep_runs "$RUNS/cifar-quick" results/cifar-quick
