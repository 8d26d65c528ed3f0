#!/usr/bin/env bash
# Fine-tuning against training from scratch: the same 150 photographs and steps, from three seeds.
source "$(dirname "$0")/common.sh"

# Imagenette's first five ids, and its last five.
python -m alexnet.train experiment=tiny "${data[@]}" data.val_per_class=40 \
    'data.classes=[n01440764,n02102040,n02979186,n03000684,n03028079]' "run_dir=$RUNS/pretrained"
few=("${data[@]}" data.train_per_class=30 data.val_per_class=200
    'data.classes=[n03394916,n03417042,n03425413,n03445777,n03888257]')

sweep="$RUNS/finetuning"
python -m alexnet.train -m experiment=finetune "train.init_from=$RUNS/pretrained/last.pt" \
    recipe.lower_layers_rate=0.25,0 seed=0,1,2 "${few[@]}" "run_dir=$sweep"
# From scratch, at several rates, so that it does not lose by a poor one.
python -m alexnet.train -m experiment=tiny train.epochs=12 train.batch_size=16 \
    recipe.lr=0.0003,0.001,0.003 seed=0,1,2 "${few[@]}" "run_dir=$sweep"
keep_runs "$sweep" results/finetuning
rm results/finetuning/curves.png  # the labels are too long to tell its curves apart
