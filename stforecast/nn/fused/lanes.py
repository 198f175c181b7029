"""A stand-in for a tensor that writes each operation into a kernel, and can be differentiated."""

import math
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from llvmlite import ir

LENGTH = 16  # one register with AVX-512. LLVM splits it where they are narrower

_INT = ir.IntType(32)
_ALIGNMENT, _BF16_NAN = _INT(2), 0x7FC0
_FAST = ["contract"]  # a product and a sum may be one instruction
_LARGEST_EXPONENT = 40.0  # σ and tanh are flat by then, and smaller results would be denormal, which is slow
_ROUNDER = 1.5 * 2**23 + 127  # adding it rounds to a whole number, and leaves a float's exponent in the lowest bits

_Cause = tuple["Lanes", Callable[["Lanes"], "Lanes"]]  # an operand, and its gradient from the result's
_ages = count()


class Lanes:
    """A SIMD vector of float32: some neighbouring channels of one row."""

    def __init__(self, code: ir.IRBuilder, value: ir.Value, *causes: _Cause) -> None:
        self.code, self.value, self.causes, self.age = code, value, causes, next(_ages)

    @classmethod
    def load(cls, code: ir.IRBuilder, address: ir.Value, length: int) -> "Lanes":
        """`length` values, and zeros up to a power of two."""
        stored = ir.VectorType(address.type.pointee, padded(length))
        if length == 1:
            value = code.insert_element(stored(None), code.load(address), _INT(0))
        else:
            value = _masked(code, "load", stored, address, _ALIGNMENT, _first(length), stored(None))
        if isinstance(stored.element, ir.IntType):  # bf16 is the upper half of a float32
            value = code.shl(code.zext(value, ir.VectorType(_INT, stored.count)), _whole(16, stored.count))
        return cls(code, code.bitcast(value, ir.VectorType(ir.FloatType(), stored.count)))

    def store(self, address: ir.Value, length: int) -> None:
        code, value, stored = self.code, self.value, ir.VectorType(address.type.pointee, len(self))
        if isinstance(stored.element, ir.IntType):
            is_nan = code.fcmp_unordered("uno", value, value)  # whose bits might overflow to zero
            rounded = code.lshr(code.add(self._bits(), _whole(1 << 15, len(self))), _whole(16, len(self)))
            value = code.trunc(code.select(is_nan, _whole(_BF16_NAN, len(self)), rounded), stored)
        if length == 1:  # with a mask of one bf16, LLVM 22 writes two
            code.store(code.extract_element(value, _INT(0)), address)
        else:
            _masked(code, "store", stored, value, address, _ALIGNMENT, _first(length))

    def __len__(self) -> int:
        return self.value.type.count

    def __add__(self, other: Any) -> "Lanes":
        other = self.like(other)
        return Lanes(self.code, self.code.fadd(self.value, other.value, flags=_FAST), (self, _same), (other, _same))

    def __sub__(self, other: Any) -> "Lanes":
        other = self.like(other)
        difference = self.code.fsub(self.value, other.value, flags=_FAST)
        return Lanes(self.code, difference, (self, _same), (other, lambda gradient: gradient * -1))

    def __mul__(self, other: Any) -> "Lanes":
        other = self.like(other)
        product = self.code.fmul(self.value, other.value, flags=_FAST)
        return Lanes(self.code, product, (self, other.__mul__), (other, self.__mul__))

    def addcmul(self, one: "Lanes", other: "Lanes") -> "Lanes":
        return self + one * other

    def sigmoid(self) -> "Lanes":
        scale, even, odd = self._exp(-1)
        below = even - odd
        result = below._over(below + scale * (even + odd))
        return Lanes(self.code, result.value, (self, lambda gradient: gradient * (result - result * result)))

    def tanh(self) -> "Lanes":
        scale, even, odd = self._exp(2)
        more, less = scale + 1, scale - 1
        result = (less * even + more * odd)._over(more * even + less * odd)
        return Lanes(self.code, result.value, (self, lambda gradient: gradient - gradient * (result * result)))

    def like(self, other: "Lanes | float") -> "Lanes":
        return other if isinstance(other, Lanes) else Lanes(self.code, self.value.type([float(other)] * len(self)))

    def filled(self, number: ir.Value) -> "Lanes":
        first = self.code.insert_element(self.value.type(None), number, _INT(0))
        return Lanes(self.code, self.code.shuffle_vector(first, first, _whole(0, len(self))))

    def _over(self, other: "Lanes") -> "Lanes":
        return Lanes(self.code, self.code.fdiv(self.value, other.value))

    def _bits(self) -> ir.Value:
        return self.code.bitcast(self.value, ir.VectorType(_INT, len(self)))

    def _exp(self, factor: float) -> tuple["Lanes", "Lanes", "Lanes"]:
        """exp(factor · x) as scale (even + odd) / (even − odd): a power of two, and Padé's cubic for what is left."""
        code, x, limit = self.code, self.value, _LARGEST_EXPONENT / abs(factor)
        for beyond, bound in ((">", self.like(limit).value), ("<", self.like(-limit).value)):
            x = code.select(code.fcmp_ordered(beyond, x, bound), bound, x)  # NaN stays NaN
        rounded = Lanes(code, x) * (factor / math.log(2)) + _ROUNDER
        rest = Lanes(code, x) + (rounded - _ROUNDER) * (-math.log(2) / factor)
        scale = Lanes(code, code.bitcast(code.shl(rounded._bits(), _whole(23, len(self))), x.type))
        square = rest * rest
        return scale, square * (12 * factor**2) + 120, (square * factor**3 + 60 * factor) * rest


def gradients(results: Sequence[Lanes], d_results: Sequence[Lanes], inputs: Sequence[Lanes]) -> list[Lanes]:
    """The chain rule, from the youngest value back to the `inputs`."""
    totals: dict[Lanes, Lanes] = {}

    def add(lanes: Lanes, gradient: Lanes) -> None:
        totals[lanes] = totals[lanes] + gradient if lanes in totals else gradient

    for result, gradient in zip(results, d_results, strict=True):
        add(result, gradient)
    while pending := [lanes for lanes in totals if lanes.causes]:
        youngest = max(pending, key=lambda lanes: lanes.age)
        gradient = totals.pop(youngest)
        for operand, through in youngest.causes:
            add(operand, through(gradient))
    return [totals.get(lanes, lanes.like(0)) for lanes in inputs]


def padded(length: int) -> int:
    return max(1 << (length - 1).bit_length(), 4)


def _masked(code: ir.IRBuilder, action: str, vector: ir.VectorType, *arguments: ir.Value) -> ir.Value:
    name = f"llvm.masked.{action}.v{vector.count}{vector.element.intrinsic_name}.p0"
    kind = ir.FunctionType(vector if action == "load" else ir.VoidType(), [argument.type for argument in arguments])
    return code.call(code.module.declare_intrinsic(name, fnty=kind), arguments)


def _first(length: int) -> ir.Constant:
    return ir.VectorType(ir.IntType(1), padded(length))([int(at < length) for at in range(padded(length))])


def _same(gradient: Lanes) -> Lanes:
    return gradient


def _whole(number: int, length: int) -> ir.Constant:
    return ir.VectorType(_INT, length)([number] * length)
