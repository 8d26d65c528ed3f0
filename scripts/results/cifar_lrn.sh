#!/usr/bin/env bash
# Section 3.3: the four-layer net without and with LRN, on one short schedule.
source "$(dirname "$0")/common.sh"

python -m alexnet.train -m experiment=cifar_local "${cifar[@]}" model.normalisation=false,true \
    "train.epochs=${EPOCHS:-48}" eval.views=10 "run_dir=$RUNS/cifar-lrn"
keep_runs "$RUNS/cifar-lrn" results/cifar-lrn =false "Without LRN" =true "With LRN"
