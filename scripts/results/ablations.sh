#!/usr/bin/env bash
# The paper's ablations as one sweep of the tiny net, and an ensemble of its unchanged nets.
source "$(dirname "$0")/common.sh"

sweep="$RUNS/ablations" out=results/ablations
python -m alexnet.train -m experiment=tiny train.epochs=10 seed=0,1,2 'ablation=glob(*)' \
    "${data[@]}" "run_dir=$sweep"
keep_runs "$sweep" "$out" baseline "unchanged" normalisation "no normalisation" \
    overlapping "non-overlapping pooling" dropout "no dropout" colour_noise "no colour noise" \
    crops "no crops or mirrors" tanh "tanh" columns "one column"
nets=$(printf "%s," "$sweep"/ablation=none,*/last.pt)
python -m alexnet.evaluate "checkpoint=[${nets%,}]" "${data[@]}" "run_dir=$out/ensemble"
python scripts/results/ablation_table.py "$sweep" "$out"
