"""Which vector instructions the compiled kernels may use: the processor's own, unless the user sets a limit."""

import os
from functools import cache
from typing import Literal, cast, get_args

import llvmlite.binding as llvm

from chartless.errors import check_choice

# From the least capable to the most. `vnni` is AVX-512 with its int8 instruction.
InstructionSet = Literal["off", "avx2", "avx512", "vnni"]
LIMIT_VARIABLE = "CHARTLESS_KERNELS"


def instruction_set() -> InstructionSet:
    """Return the best x86 instructions that both the processor and the limit allow. It is `off` on other processors."""
    limit = os.environ.get(LIMIT_VARIABLE, "").strip().lower() or "vnni"
    check_choice(LIMIT_VARIABLE, limit, InstructionSet)
    return min(cast(InstructionSet, limit), _own_instructions(), key=get_args(InstructionSet).index)


@cache
def _own_instructions() -> InstructionSet:
    try:
        llvm.check_jit_execution()
        features = llvm.get_host_cpu_features()
    except (OSError, RuntimeError):  # The system forbids running generated code.
        return "off"
    if not (features.get("avx2") and features.get("fma")):
        return "off"
    return "vnni" if features.get("avx512vnni") else "avx512" if features.get("avx512bw") else "avx2"
