from __future__ import annotations

import re

import torch

from benchhound import Context, Metric, Param, Unsupported, benchmark
from benchhound.benchmarks import products

# Torch lets the library choose the fastest unit, so a suffix only says that a GPU is required.
_GPU_ONLY = "fp64_tc tf32_tc bf16_tc fp16_tc int8_tc int4_tc fp32_xdlops fp16_xdlops bf16_xdlops int8_xdlops"
_DEFAULTS = {
    "cpu": "fp64 fp32 bf16 fp16 int8",
    "cuda": "fp64 fp32 tf32_tc bf16_tc fp16_tc int8_tc",
    "rocm": "fp64 fp32_xdlops fp16_xdlops bf16_xdlops int8_xdlops",
}
_NO_KERNEL = re.compile(r"not implemented|not.supported|only support|not compiled|needs to be|Could not run", re.I)
_SECONDS_EACH = 0.3


@benchmark(
    "gemm-flops",
    params=[
        Param("m", None, "Rows of the result (sized to the device).", int, minimum=1),
        Param("n", None, "Columns of the result (likewise).", int, minimum=1),
        Param("k", None, "Length of each sum (likewise).", int, minimum=1),
        Param("num_warmup", 5, "Untimed products.", minimum=0),
        Param(
            "precision",
            None,
            "Types to measure (all that the device has).",
            many=True,
            choices=f"{_DEFAULTS['cpu']} {_GPU_ONLY}".split(),
        ),
    ],
    metrics=[Metric("<precision>_flops", "GFLOPS", "higher"), Metric("<precision>_iops", "GIOPS", "higher")],
    needs=["torch"],
)
def gemm_flops(
    ctx: Context, m: int | None, n: int | None, k: int | None, num_warmup: int, precision: list[str] | None
) -> None:
    """Matrix multiplication speed in each precision."""
    platform = ("rocm" if torch.version.hip else "cuda") if ctx.device.is_gpu else "cpu"
    names = precision or _DEFAULTS[platform].split()
    lacking = {}
    for name in names:
        ctx.phase(f"multiplying in {name}")
        try:
            _measure(ctx, name, (m, n, k), num_warmup)
        except (Unsupported, RuntimeError) as error:
            if not isinstance(error, Unsupported) and not _NO_KERNEL.search(str(error)):
                raise
            lacking[name] = str(error).partition("\n")[0]
            ctx.note(unsupported=lacking)
    if lacking and (precision or len(lacking) == len(names)):
        raise Unsupported("; ".join(f"{name}: {reason}" for name, reason in lacking.items()))


def _measure(ctx: Context, name: str, sizes: tuple[int | None, ...], num_warmup: int) -> None:
    device = ctx.device
    precision = products.PRECISIONS.get(name.partition("_")[0])
    if precision is None:
        raise Unsupported("torch has no such matrix product")
    if "_" in name and not device.is_gpu:
        raise Unsupported("needs a GPU")
    if name in ("tf32_tc", "bf16_tc") and not torch.version.hip and torch.cuda.get_device_capability()[0] < 8:
        # Trying cannot show this: the library quietly falls back to fp32 units.
        raise Unsupported("this GPU has no tensor cores for it")
    products.select(precision)
    m, n, k = (size or products.fitting_side(device, precision) for size in sizes)

    known, answer = products.exact(device, precision, m, n, k, seed=0)
    result = known.compute(known.new_result())
    wrong = int(products.differences(result, answer))
    ctx.verify(not wrong, f"{wrong:,} values of an {name} product differ from the exact answer.")
    del known, answer

    product = products.dense(device, precision, m, n, k, seed=1)
    once = device.time(lambda: product.compute(result), num_warmup + 1)[-1]
    seconds = device.time(lambda: product.compute(result), max(3, min(200, int(_SECONDS_EACH / once))))
    wrong = products.rows_out_of_tolerance(product, result, precision)
    ctx.verify(not wrong, f"{wrong:,} rows of an {name} product are further from fp64 than rounding explains.")
    ctx.note(**{f"{name}_shape": [m, n, k]})
    unit = "flops" if precision.dtype.is_floating_point else "iops"
    ctx.report(f"{name}_{unit}", samples=[product.operations / each / 1e9 for each in seconds])
