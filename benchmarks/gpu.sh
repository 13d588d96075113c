#!/bin/sh
# All the work that waits for a CUDA GPU: the model tests in fp32 and bf16, Tables 5 and 11, and then Table 4, from
# gradient decoding at 800 rules. Stop it when time is up, and start it again to go on.
#
#     benchmarks/gpu.sh [gpu|paper]    # nine minutes a cell (the default), or the paper's hours
set -eu
cd "$(dirname "$0")/.."
[ -d .venv/bin ] && PATH="$PWD/.venv/bin:$PATH"
scale="${1:-gpu}"
case "$scale" in
    gpu | paper) ;;
    *) echo "usage: benchmarks/gpu.sh [gpu|paper]" >&2 && exit 2 ;;
esac
python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA GPU")'

# A failure in one part must not waste the rest of the GPU's time. An interruption ends them all.
status=0
part() {
    "$@" || status=$?
    [ "$status" -le 128 ] || exit "$status"
}
part python -m pytest tests/test_gpu.py tests/test_models.py tests/test_pcfg_runs.py tests/test_triton_cky.py
part python -m chartless reproduce 11 --scale "$scale"
part python -m chartless reproduce 4 --scale "$scale"
exit "$status"
