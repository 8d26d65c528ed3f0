#!/usr/bin/env bash
# The strategies' errors on photographs, from one seed, with the cores divided among their ranks.
source "$(dirname "$0")/common.sh"

python -m alexnet.compare experiment=tiny 'strategies=[single,split,data,hybrid]' \
    parallel.cores_per_rank=null "${data[@]}" "run_dir=$RUNS/strategies"
cp "$RUNS"/strategies/{comparison.*,*.png} results/strategies
