#!/usr/bin/env bash
# Whole recipes on mini-ImageNet's class folders: recipes.sh FOLDER [RECIPE...]
source "$(dirname "$0")/common.sh"

root=$(cd "$OLDPWD" && realpath "${1:?Name the folder with the train and val of mini-ImageNet}")
shift
(($#)) || set -- original paper
for recipe; do
    python -m alexnet.train experiment=mini "recipe=$recipe" "data.root=$root" \
        "run_dir=$RUNS/recipes/$recipe"
    python scripts/results/recipe_curves.py "$RUNS/recipes/$recipe" "results/recipes/$recipe"
done
