"""Compile every launch that the CUDA back end makes for sm_90, which needs no GPU."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from torchvq.core.ragged import Ragged
from torchvq.kernels.cuda.backend import CudaKernels, _distortions
from torchvq.kernels.precision import Origin
from torchvq.kernels.reference import Cells

SHARED_MEMORY = 64 * 1024  # What the smallest GPUs that Triton supports can give one program.
# Scoring wide frames against large models needs more: what any GPU of compute capability 8.0 or later gives.
WIDE_SHARED_MEMORY = 99 * 1024


def compile_instead(program, *arguments, grid, warmup, **options):
    values = dict(zip(program.arg_names, arguments)) | options
    constants = {p.name: values[p.name] for p in program.params if p.is_constexpr}
    signature = {name: "constexpr" if name in constants else mangle_type(values[name]) for name in program.arg_names}
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind[0] == "*"}
    settings = {key: value for key, value in options.items() if key.startswith("num_")}
    source = ASTSource(program, signature, constants, aligned)
    binary = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=settings)
    limit = WIDE_SHARED_MEMORY if constants.get("HEAD") == constants.get("BM") == 64 else SHARED_MEMORY
    assert binary.asm["cubin"] and binary.metadata.shared <= limit, (program.__name__, binary.metadata.shared)
    if "HEAD" in constants and not constants.get("CITYBLOCK"):
        assert "wgmma" in binary.asm["ptx"], "scoring must run on the matrix units"
    print(program.__name__, constants)


JITFunction.run = compile_instead
kernels = CudaKernels()
for width, size in ((12, 256), (64, 256), (70, 5)):
    frames, models = Ragged.pack(torch.randn(2, 300, width)), torch.randn(2, size, width)
    kernels.distances(frames.rows, frames.offsets, models, Origin.of(models))
    _distortions(frames, models, Origin.of(models), torch.arange(2), torch.arange(2))
    kernels.log_sum_exp(frames.rows, frames.offsets, models, models[..., 0])
    kernels.lloyd_steps(frames, models, torch.ones(2, dtype=torch.bool), Cells.allocate(frames, size, 1), 0)
kernels.distances(frames.rows, None, models, Origin.of(models), cityblock=True)
for states in (1, 4, 64):
    kernels.forward(Ragged.pack(torch.randn(2, 9, states, 3)), torch.rand(3, states), torch.rand(3, states, states))
for length, filters, width in ((240, 19, 12), (1323, 256, 128)):
    windowed, bank = torch.randn(9, length), torch.rand(filters, length // 2 + 1)
    kernels.map_frames(torch.neg, windowed.flatten(), torch.arange(9), windowed[0], length)
    kernels.log_powers(windowed, bank, 1e-10)
    kernels.log_powers(windowed, bank, 1e-10, torch.rand(filters, width))
    kernels.lpc(windowed, width)
