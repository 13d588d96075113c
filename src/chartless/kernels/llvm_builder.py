"""Writing vector code in Python's own notation. Running such Python emits LLVM instructions; it computes nothing.

A Python loop is therefore unrolled and a Python function inlined, while `Code.loop` makes a loop in the compiled code.
Nothing checks bounds.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from chartless.kernels.openmp import OpenMP

# The floats in a vector. LLVM maps one onto two AVX2 registers, or one of AVX-512.
LANES = 16

FLOAT, INDEX = ir.FloatType(), ir.IntType(64)
BYTE, SHORT, INT = ir.IntType(8), ir.IntType(16), ir.IntType(32)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)


def _operator(on_floats: str, on_integers: str) -> Callable[["Value", "Operand"], "Value"]:
    def apply(self: "Value", other: "Operand") -> "Value":
        is_float = getattr(self.type, "element", self.type) == FLOAT
        emit = getattr(self.code.builder, on_floats if is_float else on_integers)
        return Value(self.code, emit(self.raw, self.code.value(other, self.type).raw))

    return apply


class Value:
    """A number or a vector. The right operand of an operator takes the left one's type, and a number is broadcast."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw, self.type = code, raw, raw.type

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__ = _operator("fsub", "sub")
    __truediv__ = _operator("fdiv", "sdiv")

    def times_plus(self, factor: "Operand", term: "Operand") -> "Value":
        return self._intrinsic("fmuladd", factor, term)

    def __abs__(self) -> "Value":
        return self._intrinsic("fabs")

    def sqrt(self) -> "Value":
        return self._intrinsic("sqrt")

    def at_least(self, other: "Operand") -> "Value":
        return self._unless("<", other)

    def at_most(self, other: "Operand") -> "Value":
        return self._unless(">", other)

    def exceeds(self, other: "Operand") -> "Value":
        """Compare two numbers, and return the index 1 if this one is larger, or else 0."""
        return Value(self.code, self._compared(">", self.code.value(other, self.type))).converted("zext", INDEX)

    def bits_as(self, kind: Any) -> "Value":
        return Value(self.code, self.code.builder.bitcast(self.raw, kind))

    def converted(self, instruction: str, kind: Any) -> "Value":
        return Value(self.code, getattr(self.code.builder, instruction)(self.raw, kind))

    def pick(self, lanes: Sequence[int], following: "Value | None" = None) -> "Value":
        """Return a vector of the given lanes. Those of `following` are numbered after this one's."""
        mask = ir.Constant(ir.VectorType(INT, len(lanes)), list(lanes))
        return Value(self.code, self.code.builder.shuffle_vector(self.raw, (following or self).raw, mask))

    def fold(self, join: Callable[["Value", "Value"], "Value"], strides: Sequence[int] = (8, 4, 2, 1)) -> "Value":
        """Combine each lane with the lanes at the given strides. By default every lane gets the result over all."""
        for stride in strides:
            self = join(self, self.pick([lane ^ stride for lane in range(LANES)]))
        return self

    def first(self) -> "Value":
        return Value(self.code, self.code.builder.extract_element(self.raw, INT(0)))

    def _unless(self, comparison: str, other: "Operand") -> "Value":
        bound = self.code.value(other, self.type)
        return Value(self.code, self.code.builder.select(self._compared(comparison, bound), bound.raw, self.raw))

    def _compared(self, comparison: str, other: "Value") -> Any:
        builder = self.code.builder
        return (builder.icmp_signed if self.type == INDEX else builder.fcmp_ordered)(comparison, self.raw, other.raw)

    def _intrinsic(self, name: str, *others: "Operand") -> "Value":
        operands = [self, *(self.code.value(other, self.type) for other in others)]
        return self.code.call(f"llvm.{name}.v{LANES}f32", self.type, *operands)


Operand = Value | float


class Array:
    """A pointer. Indices count its elements, and adding a number moves it."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw, self.element = code, raw, raw.type.pointee

    def __add__(self, offset: Operand) -> "Array":
        return Array(self.code, self.code.builder.gep(self.raw, [self.code.value(offset, INDEX).raw], inbounds=True))

    def __getitem__(self, offset: Operand) -> Value:
        return self.load(offset, self.element)

    def __setitem__(self, offset: Operand, value: Value) -> None:
        """Store a number, or a whole vector from there on."""
        self.code.builder.store(value.raw, (self + offset).of(value.type).raw, align=1)

    def load(self, offset: Operand, kind: Any = FLOATS) -> Value:
        return Value(self.code, self.code.builder.load((self + offset).of(kind).raw, align=1))

    def of(self, element: Any) -> "Array":
        return Array(self.code, self.code.builder.bitcast(self.raw, element.as_pointer()))

    def follow(self, offset: Operand, element: Any = FLOAT) -> "Array":
        """Return the array whose address is stored at this index."""
        return Array(self.code, self.code.builder.inttoptr(self[offset].raw, element.as_pointer()))

    def prefetch(self) -> None:
        """Prefetch this address into the L2 cache. It may lie outside the array."""
        flags = [self.code.value(flag, INT) for flag in (0, 2, 1)]
        self.code.call("llvm.prefetch.p0", ir.VoidType(), self.of(BYTE), *flags)


class Variable:
    """A value that changes in a loop. It stays in a register if there is one to spare."""

    def __init__(self, first: Value) -> None:
        self._code = first.code
        with self._code.builder.goto_entry_block():
            self._slot = self._code.builder.alloca(first.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._code.builder.store(new.raw, self._slot)


class Code:
    """A function that is being written. Every thread of a team runs it, and `share` gives each its part of a loop.

    The function takes one pointer to 64-bit values: the address of the scratch memory, the floats of scratch memory
    that each thread has, and then the caller's own arguments. Scratch memory starts as zeros.

    Attributes:
        is_wide: The target has AVX-512, and so 32 registers of one vector each. With AVX2 there is room for 8 vectors.
    """

    def __init__(self, function: Any, openmp: OpenMP | None, *, is_wide: bool) -> None:
        self.builder, self._openmp, self.is_wide = ir.IRBuilder(function.append_basic_block()), openmp, is_wide
        self.builder.branch(body := function.append_basic_block())
        self.builder.position_at_end(body)
        self.thread, self.threads = self.value(0, INDEX), self.value(1, INDEX)
        if openmp is not None:
            self.thread, self.threads = (
                self._call_address(address, INT).converted("sext", INDEX)
                for address in (openmp.thread_number, openmp.thread_count)
            )
        given = Array(self, function.args[0])
        self.arguments, self._shared_scratch, self.scratch_floats = given + 2, given.follow(0), 0
        self._scratch = self._shared_scratch + self.thread * given[1]

    def value(self, operand: Operand, kind: Any = FLOATS) -> Value:
        """Return a constant of the type, or a value, broadcast if need be."""
        if not isinstance(operand, Value):
            return Value(self, ir.Constant(kind, [operand] * kind.count if hasattr(kind, "count") else operand))
        if operand.type == kind:
            return operand
        return Value(self, self.builder.insert_element(kind(None), operand.raw, INT(0))).pick([0] * kind.count)

    def variable(self, first: Operand, kind: Any = FLOATS) -> Variable:
        return Variable(self.value(first, kind))

    def room(self, floats: int, *, shared: bool = False) -> Array:
        """Set aside scratch memory, which starts at a cache line. Each thread has its own, unless it is `shared`."""
        start = self.scratch_floats
        self.scratch_floats += padded(floats, LANES)
        return (self._shared_scratch if shared else self._scratch) + start

    def share(self, stop: Operand, step: int = 1) -> Iterator[Value]:
        """Emit this thread's part of the loop from 0 to `stop`."""
        steps = (self.value(stop, INDEX) + (step - 1)) / step
        start, end = (steps * (self.thread + later) / self.threads * step for later in range(2))
        return self.loop(start, end, step)

    def wait(self) -> None:
        """Emit a barrier: no thread goes on until all have come here."""
        if self._openmp is not None:
            self._call_address(self._openmp.barrier, ir.VoidType())

    def _call_address(self, address: int, result: Any) -> Value:
        function = self.builder.inttoptr(INDEX(address), ir.FunctionType(result, []).as_pointer())
        return Value(self, self.builder.call(function, []))

    def loop(self, start: Operand, stop: Operand, step: int = 1) -> Iterator[Value]:
        """Emit a compiled loop. The Python `for` runs once, and its body becomes the loop's body."""
        counter, end = self.variable(start, INDEX), self.value(stop, INDEX)
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(self.builder.icmp_signed("<", counter.value.raw, end.raw), body, after)
        self.builder.position_at_end(body)
        yield counter.value
        counter.value += step
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def if_equal(self, one: Value, other: Operand) -> Iterator[None]:
        """Emit a branch. The body of the Python `for` runs in the compiled code only if the two integers are equal."""
        with self.builder.if_then(self.builder.icmp_signed("==", one.raw, self.value(other, INDEX).raw)):
            yield

    def call(self, name: str, result: Any, *operands: Value | Array) -> Value:
        """Call one of LLVM's intrinsics."""
        module, arguments = self.builder.module, [operand.raw for operand in operands]
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [argument.type for argument in arguments]), name)
        return Value(self, self.builder.call(module.globals[name], arguments))


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
