"""Matrix products whose right answer is known without trusting the device's matrix units."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from benchhound.node.device import Device

_BLOCK_ELEMENTS = 1 << 22  # rows are checked in blocks, so that a check needs little memory


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype
    input_bits: int  # significand bits that the multiplier reads
    output_bits: int  # whole numbers up to 2**output_bits are exact in the result
    tf32: bool = False


PRECISIONS = {
    "fp64": Precision(torch.float64, 53, 53),
    "fp32": Precision(torch.float32, 24, 24),
    # Tensor cores may truncate as they accumulate, so stay well below fp32's 24 bits.
    "tf32": Precision(torch.float32, 11, 20, tf32=True),
    "fp16": Precision(torch.float16, 11, 11),
    "bf16": Precision(torch.bfloat16, 8, 8),
    "int8": Precision(torch.int8, 6, 30),
}


@dataclass(frozen=True)
class Product:
    """`a @ b.T`, the layout of a linear layer and the one that libraries tune best."""

    a: torch.Tensor
    b: torch.Tensor

    @property
    def operations(self) -> int:
        return 2 * self.a.numel() * len(self.b)

    def new_result(self) -> torch.Tensor:
        dtype = self.a.dtype if self.a.is_floating_point() else torch.int32
        return self.a.new_zeros((len(self.a), len(self.b)), dtype=dtype)

    def compute(self, out: torch.Tensor) -> torch.Tensor:
        multiply = torch.mm if self.a.is_floating_point() else torch._int_mm
        return multiply(self.a, self.b.t(), out=out)


def select(precision: Precision) -> None:
    """Make the library compute in exactly this precision, with sums in fp32 or better."""
    torch.backends.cuda.matmul.allow_tf32 = precision.tf32
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def fitting_side(device: Device, precision: Precision) -> int:
    """A matrix size that saturates the device. It follows from the hardware alone, so runs compare."""
    width = precision.dtype.itemsize
    if not device.is_gpu:
        # Few CPUs have instructions for the narrow types, and emulation is slow.
        return (2048 if torch.get_num_threads() >= 8 else 1024) // (1 if width >= 4 else 2)
    side = {8: 4096, 4: 8192}.get(width, 16384)
    while side > 1024 and 40 * side * side * width > device.total_memory:
        side //= 2
    return side


def dense(device: Device, precision: Precision, m: int, n: int, k: int, seed: int) -> Product:
    """Random inputs that use every bit, and so draw the power that real work does."""
    generator = torch.Generator(device.torch).manual_seed(seed)

    def matrix(rows: int) -> torch.Tensor:
        empty = torch.empty((rows, k), dtype=precision.dtype, device=device.torch)
        if empty.is_floating_point():
            return empty.normal_(generator=generator)
        return empty.random_(-64, 64, generator=generator)

    return Product(matrix(m), matrix(n))


def exact(device: Device, precision: Precision, m: int, n: int, k: int, seed: int) -> tuple[Product, torch.Tensor]:
    """Whole-number inputs for which no sum can round, in any order, and their product.

    Each input is a Kronecker product of two small matrices. Since (P⊗Q)(R⊗S) = PR⊗QS, the answer
    follows from two small products, which the host works out in integers.
    """
    generator = torch.Generator().manual_seed(seed)
    # Per factor: how many terms a sum may have, and how large an entry may be.
    inner = math.isqrt(k - 1) + 1
    terms = min(inner, math.isqrt(2**precision.output_bits))
    largest = int(min((2**precision.output_bits / terms**2) ** 0.25, 2 ** (precision.input_bits / 2)))

    def factor(rows: int, columns: int) -> torch.Tensor:
        size = torch.randint(1, largest + 1, (rows, columns), generator=generator)
        return size * (2 * torch.randint(2, (rows, columns), generator=generator) - 1)

    def thinned(matrix: torch.Tensor) -> torch.Tensor:
        return matrix * (torch.rand(matrix.shape, generator=generator).argsort(1) < terms)

    def expand(outer: torch.Tensor, block: torch.Tensor, like: torch.dtype) -> torch.Tensor:
        return torch.kron(outer.to(device.torch, like), block.to(device.torch, like))

    side_m, side_n, whole_blocks = math.isqrt(m - 1) + 1, math.isqrt(n - 1) + 1, k // inner
    a_outer, a_block = thinned(factor(side_m, whole_blocks)), thinned(factor(side_m, inner))
    b_outer, b_block = factor(side_n, whole_blocks), factor(side_n, inner)
    padding = (0, k - whole_blocks * inner)
    product = Product(
        torch.nn.functional.pad(expand(a_outer, a_block, precision.dtype)[:m], padding).contiguous(),
        torch.nn.functional.pad(expand(b_outer, b_block, precision.dtype)[:n], padding).contiguous(),
    )
    result_type = precision.dtype if precision.dtype.is_floating_point else torch.int32
    answer = expand((a_outer[:, None] * b_outer).sum(2), (a_block[:, None] * b_block).sum(2), result_type)
    return product, answer[:m, :n].contiguous()


def rows_out_of_tolerance(product: Product, result: torch.Tensor, precision: Precision) -> int:
    """Freivalds' check in fp64 and without a matrix product: result·r must be a·(bᵀ·r)."""
    generator = torch.Generator().manual_seed(0)
    r = (2.0 * torch.randint(2, (len(product.b),), generator=generator) - 1).to(result.device, torch.float64)
    k = product.a.shape[1]
    rows = max(1, _BLOCK_ELEMENTS // max(k, len(r)))
    b_times_r = sum((b.double() * part[:, None]).sum(0) for b, part in zip(product.b.split(rows), r.split(rows)))
    b_size = math.sqrt(sum(float(b.double().square().sum()) for b in product.b.split(rows)) / k)
    sum_bits = max(24, precision.output_bits)
    rounding = 2.0**-precision.input_bits + math.sqrt(k) * 2.0**-sum_bits
    tolerance = 32 * rounding if result.is_floating_point() else 0.0
    wrong = 0
    for a, c in zip(product.a.split(rows), result.split(rows)):
        gap = ((c.double() * r).sum(1) - (a.double() * b_times_r).sum(1)).abs()
        typical = a.double().square().sum(1).sqrt() * b_size
        wrong += int((~(gap <= tolerance * typical)).sum())  # written so that NaN counts
    return wrong


def differences(result: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """How many values differ, counted on the device. NaN differs from everything."""
    return torch.count_nonzero(result != expected)
