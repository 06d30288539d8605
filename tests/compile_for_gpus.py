"""Compile the CUDA back end's launches for one compute capability, such as 86. This needs no GPU."""

import sys

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.jit import JITFunction

from torchvq.kernels.cuda.backend import CudaKernels, _distortions
from torchvq.kernels.examples import EXAMPLES, Inputs
from torchvq.kernels.precision import Origin

# The most that one program may ask for, from the CUDA C++ Programming Guide's table of compute capabilities.
SHARED_KILOBYTES = {80: 163, 86: 99, 90: 227, 120: 99}
# What the recipes launch with their default settings, and with the largest codebooks of the papers.
CLASSIC_CODEBOOKS = [(size, width) for size in (64, 128) for width in (32, 43, 54)]
EUCLIDEAN = [(32, 12), (256, 12), (256, 20), *CLASSIC_CODEBOOKS]
VARIANTS = {
    "distances": [(32, 12, True), *((size, width, False) for size, width in EUCLIDEAN)],
    "log_sum_exp": [(32, 24), (8, 24)],
    "forward": [(4,)],
    "lloyd_steps": [(12,), (20,), (32,), (43,), (54,)],
    "map_frames": [(240,), (512,)],
    "log_powers": [(240, 19, 12), (512, 48, 0)],
    "lpc": [(240, 12)],
}
SEARCHES = [(256, 12), (64, 54)]


class AbsentGPU:
    """Enough of a driver for Triton to specialise and compile a launch just as it would on that GPU."""

    def __init__(self, capability):
        self.target = GPUTarget("cuda", capability, 32)

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def main(capability):
    driver.set_active(AbsentGPU(capability))
    run = JITFunction.run

    def compile_instead(program, *arguments, grid, warmup, **options):
        binary = run(program, *arguments, grid=grid, warmup=True, **options)
        shared = binary.metadata.shared
        assert binary.asm["cubin"] and shared <= SHARED_KILOBYTES[capability] * 1024, (program, options, shared)
        if "HEAD" in options and not options.get("CITYBLOCK"):
            assert "mma" in binary.asm["ptx"], "scoring must run on the matrix units"
        print(program.__name__, options, shared, len(binary.asm["cubin"]))

    JITFunction.run = compile_instead
    kernels, inputs = CudaKernels(), Inputs(torch.device("cpu"))
    for primitive, variants in VARIANTS.items():
        for variant in variants:
            EXAMPLES[primitive](inputs, *variant)(kernels)
    for size, width in SEARCHES:
        codebooks = inputs.normal(2, size, width)
        _distortions(inputs.frames(width), codebooks, Origin.of(codebooks), torch.arange(2), torch.arange(2))


if __name__ == "__main__":
    main(int(sys.argv[1]))
