# Sourced by the scripts that remake results/. Their arguments override data keys, such as
# data.root=FOLDER for a copy of Imagenette. The runs lie in $RUNS, and a second call resumes them.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../venv.sh"
use_venv "${INSTALL:-.}"

RUNS=${RUNS:-runs/results}
data=(data=imagenette "$@")
cifar=("${@:-data=cifar10}")  # for class folders, pass data=folder data.root=FOLDER data.val=test

# Put the curves and raw numbers of the finished runs under $1 in the folder $2.
# Further arguments name the curves: a setting, its words, and so on.
keep_runs() {
    python -m alexnet.compare "sweep=$1"
    mkdir -p "$2"
    cp "$1/sweep.png" "$2/curves.png"
    cp "$1/sweep.json" "$2/runs.json"
    (($# < 3)) || python scripts/results/named_curves.py "${@:2}"
}
