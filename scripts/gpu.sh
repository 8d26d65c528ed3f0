#!/usr/bin/env bash
# On a GPU box: the doctor, the GPU tests, the benchmark and the comparison, on synthetic images,
# into results/<gpu name>/. Each part has a time limit, and the limits add up to under 8 minutes.
# It uses the active environment if that has the dependencies, and .venv otherwise.
set -euo pipefail
cd "$(dirname "$0")/.."
if ! python -c 'import torchvision, hypothesis, xdist, alexnet.compare' 2>&1 | tail -n 1; then
    source scripts/venv.sh
    use_venv ".[dev]"
fi

read -r gpus name < <(python - <<'PYTHON'
import re, torch
count = torch.cuda.device_count()
print(count, re.sub(r"\W+", "-", torch.cuda.get_device_name(0)).lower() if count else "")
PYTHON
)
if [ "$gpus" = 0 ]; then
    echo "PyTorch sees no GPU. Run python -m alexnet.doctor to find out why." >&2
    exit 1
fi
out="results/$name"
mkdir -p "$out"
runs=$(mktemp -d)
trap 'rm -rf "$runs"' EXIT

failed=()
part() {
    local title=$1 seconds=$2
    shift 2
    timeout --kill-after=3 "$seconds" python -m "$@" 2>&1 | tee "$out/$title.txt" || failed+=("$title")
}

# On a single card, the comparison's two ranks share it over gloo. That shows equality, not speed.
backend=$([ "$gpus" -gt 1 ] && echo auto || echo gloo)
part doctor 45 alexnet.doctor
part tests 130 pytest --numprocesses=4 -m gpu -q
part benchmark 200 alexnet.benchmark device=cuda parallel.world_size=2 paper=null rounds=2 "output=$out"
part comparison 85 alexnet.compare device=cuda parallel.world_size=2 "parallel.backend=$backend" \
    precision=fp32 train.compile=false data.train_per_class=512 train.epochs=1 \
    "run_dir=$runs" "output=$out"

if [ ${#failed[@]} -gt 0 ]; then
    echo "Failed or ran out of time: ${failed[*]}. See $out/." >&2
    exit 1
fi
echo "All parts passed. See $out/."
