# Sourced by the scripts that remake results/. Their arguments are config overrides, such as
# data.root=FOLDER for a copy of Imagenette. The runs lie in $RUNS, and a second call resumes them.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../venv.sh"
use_venv "${INSTALL:-.}"

RUNS=${RUNS:-runs/results}
data=(data=imagenette "$@")
