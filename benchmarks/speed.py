"""Time every stage beside its fastest peer, in one run, after checking that the outputs agree."""

import argparse
import os
from importlib import import_module
from pathlib import Path

import torch
from harness import Table
from threadpoolctl import threadpool_limits

from torchvq.kernels import choose_device

SUITES = (
    "scoring",
    "search",
    "clustering",
    "mixtures",
    "features",
    "encoder",
    "scale",
    "gallery",
    "contention",
    "commands",
    "diarization",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for torchvq and peers alike")
    parser.add_argument("--data", type=Path, default=os.environ.get("TORCHVQ_DATA"), help="adds rows on real speech")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite named {min(unknown)}")
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    torch.set_num_threads(options.threads)
    threadpool_limits(options.threads)
    table = Table(choose_device(options.device))
    for suite in options.suites or SUITES:
        torch.manual_seed(0)
        import_module(suite).run(table, options.data)
