"""The Triton programs compile for each kind of GPU, at the sizes that the recipes use."""

import os
import subprocess
import sys

import pytest

from support import record_speakers
from torchvq import Gallery
from torchvq.kernels.guard import GuardedKernels

pytest.importorskip("triton")

import compile_for_gpus


@pytest.mark.parametrize("capability", compile_for_gpus.SHARED_KILOBYTES)
def test_each_launch_compiles_within_the_gpus_shared_memory(capability):
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    arguments = [sys.executable, compile_for_gpus.__file__, str(capability)]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "distortions" in done.stdout, done.stderr


def test_the_compiled_sizes_are_those_that_the_recipes_use(tmp_path, monkeypatch):
    triton_kernels, attempt, used = compile_for_gpus.CudaKernels(), GuardedKernels._attempt, set()

    def spy(kernels, primitive, arguments, options):
        if primitive in compile_for_gpus.VARIANTS:
            used.add((primitive, triton_kernels.variant(primitive, *arguments, **options)))
        return attempt(kernels, primitive, arguments, options)

    monkeypatch.setattr(GuardedKernels, "_attempt", spy)
    voices = record_speakers(tmp_path, ["al", "bo"], range(2))
    for recipe, model in (("classic", None), ("paper", "lbg"), ("paper", "gmm"), ("paper", "hmm")):
        gallery = Gallery(recipe=recipe, model=model)
        gallery.enroll(voices)
        gallery.identify(voices / "al/0.wav")
    compiled = {(name, variant) for name, variants in compile_for_gpus.VARIANTS.items() for variant in variants}
    assert not used - compiled, str(sorted(used - compiled))
    assert {name for name, _ in used} == set(compile_for_gpus.VARIANTS)
