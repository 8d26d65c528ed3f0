#!/usr/bin/env bash
# The paper's ablations as one sweep of the tiny net, and an ensemble of its unchanged nets.
source "$(dirname "$0")/common.sh"

sweep="$RUNS/ablations" out=results/ablations
python -m alexnet.train -m experiment=ablations seed=0,1,2 \
    ablation=none,no_crops,no_colour_noise,no_normalisation,no_overlap,one_column \
    "${data[@]}" "run_dir=$sweep"
nets=$(printf "%s," "$sweep"/*ablation=none[,-]*/last.pt)
python -m alexnet.evaluate "checkpoint=[${nets%,}]" "${data[@]}" "run_dir=$RUNS/ensemble"
cp "$RUNS"/ensemble/{metrics.json,classes.csv} "$out/ensemble"
python scripts/results/ablation_table.py "$sweep" "$out"
