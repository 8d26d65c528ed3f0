#!/usr/bin/env bash
# The full-size net for 12 epochs: its curves, kernels, errors and int8 form.
INSTALL=".[onnx]" source "$(dirname "$0")/common.sh"

run="$RUNS/original" out=results/original
net="checkpoint=$run/last.pt"
python -m alexnet.train model=original recipe=short train.epochs=12 "${data[@]}" "run_dir=$run"
keep_runs "$run" "$out" baseline "the full-size net"
python -m alexnet.visualize "$net" 'figures=[kernels]' "output=$run/figures"
cp "$run"/figures/kernels.{png,json} "$out"
for views in 1 10; do
    python -m alexnet.evaluate "$net" "eval.views=$views" "${data[@]}" "run_dir=$run/views-$views"
    cp "$run/views-$views"/{metrics.json,classes.csv} "$out/views-$views"
done
python -m alexnet.export "$net" 'formats=[int8]' "${data[@]}" "output=$run/export"
cp "$run/export/export.json" "$out"
