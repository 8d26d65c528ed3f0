#!/usr/bin/env bash
# The printed initialisation against the authors' own, at full width on 99 crops.
source "$(dirname "$0")/common.sh"

sweep="$RUNS/initialisation"
python -m alexnet.train -m model=original model.image_size=112 model.crop_size=99 recipe=short \
    train.epochs=5 seed=0 model.init.upper_conv_std=0.01,0.03 \
    "${data[@]}" "run_dir=$sweep"
keep_runs "$sweep" results/initialisation =0.01 "0.01, as the paper says" =0.03 "0.03, as the authors ran it"
