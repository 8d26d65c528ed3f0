#!/usr/bin/env bash
# The loss around a drop of the rate, with the rate inside the velocity and outside it.
source "$(dirname "$0")/common.sh"

# The drop comes after step 548.
python -m alexnet.train -m experiment=tiny model.image_size=76 model.crop_size=67 seed=0,1,2 \
    recipe.rate_in_velocity=true,false train.max_steps=610 "${data[@]}" "run_dir=$RUNS/rate-drop"
python scripts/results/rate_drop_curves.py "$RUNS/rate-drop" results/rate-drop
