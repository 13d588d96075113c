"""Compiling a kernel for this CPU, and calling it on tensors."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, Literal

import llvmlite.binding as llvm
import numpy as np
import torch
from llvmlite import ir
from numpy.typing import NDArray
from torch import Tensor

from chartless.kernels.llvm_builder import FLOAT, INDEX, LANES, Code
from chartless.kernels.openmp import torch_openmp

Argument = Literal["floats", "integers", "count"]

_ELEMENTS = {"floats": FLOAT, "integers": INDEX}
_DTYPES = {"floats": (torch.float32, np.float32), "integers": (torch.int64, np.int64)}
_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_PARALLEL = ctypes.CFUNCTYPE(None, _KERNEL, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)


class Program:
    """A compiled function. It runs without Python's lock, so several Python threads can call it at once.

    Args:
        write: Emits the body, given the `Code` and an `Array` or a `Value` for each of the `arguments`.
        is_wide: Compile for AVX-512, and not for AVX2.
    """

    def __init__(self, write: Callable[..., None], *arguments: Argument, is_wide: bool = False) -> None:
        module, openmp = ir.Module(), torch_openmp()
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INDEX.as_pointer()]), "kernel")
        code = Code(function, openmp, is_wide=is_wide)
        given = code.arguments
        write(
            code,
            *(
                given.follow(at, _ELEMENTS[kind]) if kind in _ELEMENTS else given[at]
                for at, kind in enumerate(arguments)
            ),
        )
        code.builder.ret_void()
        self._engine = _compile(module, is_wide)
        self._function = _KERNEL(self._engine.get_function_address(function.name))
        self._parallel = openmp and _PARALLEL(openmp.parallel)
        self._arguments, self._scratch_floats, self._own = arguments, code.scratch_floats, threading.local()

    def __call__(self, *arguments: Tensor | NDArray[Any] | int, threads: int = 1) -> None:
        """Run the function. Nothing checks the tensors' sizes, so the caller must get them right.

        Args:
            threads: The size of the team. Only a function that divides all its work with `Code.share` may have more
                than one.
        """
        values = [_passed(*pair) for pair in zip(self._arguments, arguments, strict=True)]
        given = (ctypes.c_int64 * (2 + len(arguments)))(self._scratch(threads), self._scratch_floats, *values)
        if threads > 1 and self._parallel:
            self._parallel(self._function, given, threads, 0)
        else:
            self._function(given)

    def _scratch(self, threads: int) -> int:
        """Return the address of the calling thread's scratch memory, which has room for its whole team."""
        own: Any = self._own
        if getattr(own, "threads", 0) < threads:
            # NumPy's zeros cost no memory until they are written to.
            memory: NDArray[np.float32] = np.zeros(threads * self._scratch_floats + LANES, np.float32)
            own.threads, own.memory, own.address = (
                threads,
                memory,
                memory.ctypes.data + -memory.ctypes.data % (4 * LANES),
            )
        return int(own.address)


def _passed(kind: Argument, argument: Tensor | NDArray[Any] | int) -> int:
    """Return a number as it is, and an array's address."""
    if isinstance(argument, int):
        return argument
    if isinstance(argument, np.ndarray):
        if argument.flags.c_contiguous and argument.dtype == _DTYPES[kind][1]:
            return int(argument.ctypes.data)
    elif argument.is_cpu and argument.is_contiguous() and argument.dtype == _DTYPES[kind][0]:
        return argument.data_ptr()
    raise TypeError(f"a kernel needs contiguous {kind} on the CPU, not {argument.dtype} on {argument.device}")


def _compile(module: ir.Module, is_wide: bool) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    if not is_wide:
        features.update({name: False for name in features if name.startswith(("avx512", "avx10", "evex"))})
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=features.flatten(), opt=2, jit=True
    )
    parsed = llvm.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    # The code is tiled and vectorised as written. LLVM's full pipeline would take longer, and undo some of that.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    return engine
