#!/usr/bin/env bash
# On a GPU box: the GPU tests, a measured run, the comparison, the doctor, a profile and the
# benchmarks, on synthetic images, into results/<gpu name>/. Each result is written as it comes.
#
#     scripts/gpu.sh [PART...]          the usual parts by default, which end within 8 minutes
#     scripts/gpu.sh --cpu [PART...]    a rehearsal at a small size, into runs/gpu-rehearsal/
#     scripts/gpu.sh --list             the usual parts with their time limits, and the deadline
#
# The parts "routes" and "cpu" run only when named. A card without bf16 (a T4 or V100) runs in fp16,
# and there, or with fewer than 8 cores, every limit is five times as long.
#
# It uses the active environment if that has the dependencies, and .venv otherwise.
set -euo pipefail
cd "$(dirname "$0")/.."

deadline=470
usual=(tests run comparison doctor profile baselines strategies)
declare -A limits=(
    [tests]=130 [run]=50 [comparison]=70 [doctor]=35 [profile]=20 [baselines]=110 [strategies]=55
    [routes]=200 [cpu]=60
)
if [ "${1:-}" = --list ]; then
    for title in "${usual[@]}"; do echo "$title ${limits[$title]}"; done
    echo "deadline $deadline"
    exit
fi

if ! python -c 'import torchvision, hypothesis, xdist, alexnet.compare' 2>&1 | tail -n 1; then
    source scripts/venv.sh
    use_venv ".[dev]"
fi
read -r cores gpus has_bf16 name < <(python - <<'PYTHON'
import re, torch
from alexnet.system.machine import usable_cores
print(usable_cores(), torch.cuda.device_count(), end=" ")
if torch.cuda.device_count():
    name = re.sub(r"\W+", "-", torch.cuda.get_device_name()).lower()
    print(torch.cuda.get_device_capability() >= (8, 0), name, end="")
print()
PYTHON
)

out="results/$name" patience=$((cores < 8 ? 5 : 1))
size=(device=cuda data=synthetic)
# Making a JPEG costs as much as decoding dozens, so a few are made and then repeated.
images=(data.classes=1000 data.train_per_class=1 data.val_per_class=1 data.repeats=128)
if [ "${1:-}" = --cpu ]; then
    shift
    out=runs/gpu-rehearsal patience=10 gpus=0
    size=(device=cpu data=synthetic model=tiny model.image_size=76 model.crop_size=68 train.batch_size=16)
    images=(data.train_per_class=4 data.val_per_class=2 data.repeats=4)
elif ((gpus == 0)); then
    echo "PyTorch sees no GPU. Run python -m alexnet.doctor to find out why." >&2
    exit 1
elif [ "$has_bf16" = False ]; then
    patience=5
    images+=(data.repeats=16)
fi
wanted=("${@:-${usual[@]}}")
for title in "${wanted[@]}"; do
    if [ -z "${limits[$title]:-}" ]; then
        echo "There is no part \"$title\". The parts are: ${!limits[*]}." >&2
        exit 1
    fi
done
mkdir -p "$out"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export ALEXNET_CACHE="$scratch/cache" PYTHONUNBUFFERED=1 PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"

# Run the current part's Python command within its limit, and keep its output.
limited() {
    local limit=$((${limits[$title]} * patience))
    timeout --kill-after=3 $((limit < left ? limit : left)) python "$@" 2>&1 | tee "$out/$title.txt"
}
benchmark() {
    limited -m alexnet.benchmark "${size[@]}" paper=null rounds=1 "output=$out/$title" "$@"
}
part() {
    case $title in
    tests)
        limited -m pytest "--numprocesses=$((cores < 12 ? cores : 12))" -m "gpu or kernels" --slow -q \
            --ignore=tests/test_examples.py # whose notebook tools a GPU box may lack
        ;;
    run) # as data=imagenet feeds it: from a JPEG pack, with its log, validation and checkpoints
        limited -m alexnet.train "${size[@]}" "${images[@]}" data.storage=jpeg train.epochs=3 \
            "run_dir=$scratch/run" && cp "$scratch/run/metrics.json" "$out/run.json"
        ;;
    comparison) # on a single card the two ranks share it over gloo, which shows equality, not speed
        limited -m alexnet.compare "${size[@]}" parallel.world_size=2 precision=fp32 \
            "parallel.backend=$( ((gpus > 1)) && echo auto || echo gloo)" train.epochs=1 \
            "run_dir=$scratch/comparison" "output=$out/comparison"
        ;;
    doctor) limited -m alexnet.doctor ;;
    profile) limited scripts/profile_step.py "${size[@]}" ;;
    baselines)
        benchmark 'strategies=[single]' \
            'baselines=[stock,torchvision,torchvision_compiled,stock_compiled]'
        ;;
    strategies)
        ((gpus > 1)) || { echo "This part needs two GPUs." && return; }
        benchmark 'strategies=[single,split,data]' 'baselines=[]' parallel.world_size=2 steps=100
        ;;
    routes)
        benchmark 'strategies=[single]' 'baselines=[]' \
            'routes=[jpeg,no_graph,strided_conv1,dense_columns,plain,compiled]'
        ;;
    cpu) benchmark 'strategies=[single]' 'baselines=[]' device=cpu precision=fp32 ;;
    esac
}

SECONDS=0 failed=()
for title in "${wanted[@]}"; do
    echo "== $title, at $SECONDS s"
    left=$((deadline * patience - SECONDS))
    ((left > 0)) && part || failed+=("$title")
done
if ((${#failed[@]})); then
    echo "Failed or ran out of time: ${failed[*]}. See $out/." >&2
    exit 1
fi
echo "All parts passed, in $SECONDS s. See $out/."
