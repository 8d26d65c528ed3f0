#!/usr/bin/env bash
# On a GPU box: the doctor, the GPU tests, the benchmarks, a profile and the comparison, on synthetic
# images, into results/<gpu name>/. Each part's result is written as that part ends.
#
#     scripts/gpu.sh [PART...]          all parts by default; it ends within 8 minutes
#     scripts/gpu.sh --cpu [PART...]    a rehearsal at a small size, into runs/gpu-rehearsal/
#
# It uses the active environment if that has the dependencies, and .venv otherwise.
set -euo pipefail
cd "$(dirname "$0")/.."
if ! python -c 'import torchvision, hypothesis, xdist, alexnet.compare' 2>&1 | tail -n 1; then
    source scripts/venv.sh
    use_venv ".[dev]"
fi
deadline=$((SECONDS + 470))

read -r gpus name < <(python - <<'PYTHON'
import re, torch
count = torch.cuda.device_count()
print(count, re.sub(r"\W+", "-", torch.cuda.get_device_name(0)).lower() if count else "")
PYTHON
)
if [ "${1:-}" = --cpu ]; then
    shift
    out=runs/gpu-rehearsal deadline=$((SECONDS + 3600)) patience=10 workers=2
    size=(device=cpu model=tiny model.image_size=76 model.crop_size=68 train.batch_size=16)
    images=(data.train_per_class=16 data.val_per_class=2)
elif [ "$gpus" = 0 ]; then
    echo "PyTorch sees no GPU. Run python -m alexnet.doctor to find out why." >&2
    exit 1
else
    out="results/$name" patience=1 workers=6
    size=(device=cuda)
    images=(data.classes=1000 data.train_per_class=32 data.val_per_class=2)
fi
mkdir -p "$out"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export ALEXNET_CACHE="$scratch/cache"

wanted=" $* " started=0 failed=()
part() {
    local title=$1 seconds=$(($2 * patience)) left=$((deadline - SECONDS))
    shift 2
    [[ $wanted == "  " || $wanted == *" $title "* ]] || return 0
    started=$((started + 1))
    echo "== $title, at $SECONDS s"
    if ((left < 1)) || ! timeout --kill-after=3 $((seconds < left ? seconds : left)) python "$@" 2>&1 |
        tee "$out/$title.txt"; then
        failed+=("$title")
    fi
}
benchmark=(-m alexnet.benchmark "${size[@]}" paper=null)

part doctor 45 -m alexnet.doctor
part tests 120 -m pytest "--numprocesses=$workers" -m "gpu or kernels" -q
part baselines 170 "${benchmark[@]}" "output=$out/baselines" rounds=2 'strategies=[single]' \
    'baselines=[stock,torchvision,stock_compiled,torchvision_compiled]'
# A whole run, as data=imagenet feeds it: with its log, its validation and its checkpoints.
part run 60 -m alexnet.train "${size[@]}" "${images[@]}" data.storage=jpeg train.epochs=3 \
    "run_dir=$scratch/run"
cp "$scratch/run/metrics.json" "$out/run.json" 2>/dev/null || true
part profile 30 scripts/profile_step.py "${size[@]}"
part routes 110 "${benchmark[@]}" "output=$out/routes" rounds=1 'strategies=[single]' 'baselines=[]' \
    'routes=[jpeg,plain,compiled,no_graph,strided_conv1,dense_columns]'
part cpu 45 "${benchmark[@]}" "output=$out/cpu" rounds=1 'strategies=[single]' 'baselines=[]' device=cpu
if ((gpus > 1)); then
    part strategies 120 "${benchmark[@]}" "output=$out/strategies" rounds=1 'baselines=[]' \
        parallel.world_size=2 steps=100
fi
# On a single card, the two ranks share it over gloo. That shows equality, not speed.
part comparison 85 -m alexnet.compare "${size[@]}" parallel.world_size=2 precision=fp32 \
    "parallel.backend=$( ((gpus > 1)) && echo auto || echo gloo)" train.epochs=1 \
    "run_dir=$scratch/comparison" "output=$out/comparison"

if ((started < $# || ${#failed[@]})); then
    ((started < $#)) && echo "Not all of these are parts for this machine: $*." >&2
    ((${#failed[@]})) && echo "Failed or ran out of time: ${failed[*]}. See $out/." >&2
    exit 1
fi
echo "All parts passed, in $SECONDS s. See $out/."
