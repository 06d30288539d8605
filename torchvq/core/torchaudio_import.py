"""torchaudio, importable beside any build of torch.

Its Linux wheels link one version of CUDA. Beside a CPU-only torch their compiled part fails to load, and beside a torch
for another version it refuses to. We use none of it.
"""

import sys
from types import ModuleType

try:
    import torchaudio
except (OSError, RuntimeError):
    for name in [name for name in sys.modules if name.partition(".")[0] == "torchaudio"]:
        del sys.modules[name]
    extension = sys.modules["torchaudio._extension"] = ModuleType("torchaudio._extension")
    vars(extension).update(_IS_TORCHAUDIO_EXT_AVAILABLE=False, fail_if_no_align=lambda function: function)
    import torchaudio

__all__ = ["torchaudio"]
