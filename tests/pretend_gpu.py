"""A GPU that is not there: its tensors are marked CPU tensors, and mixing the two kinds raises, as CUDA does."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, GPU = torch.device("cpu"), torch.device("cuda")
INDEXING = ("__getitem__", "__setitem__", "index_put_")


def on_gpu(tensor):
    """The mark is on the storage, so views have it too."""
    return hasattr(tensor.untyped_storage(), "on_gpu")


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def placed(result, gpu):
    for tensor in tensors_in(result) if gpu else ():
        tensor.untyped_storage().on_gpu = True
    return result


class PretendGPU(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__" and (asked := function.__self__.__name__) in ("device", "is_cpu", "is_cuda"):
            gpu = on_gpu(args[0])
            return {"device": GPU if gpu else CPU, "is_cpu": not gpu, "is_cuda": gpu}[asked]
        if name in ("device", "_parse_to", "_has_compatible_shallow_copy_type", "copy_"):
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return self.move(args[0], *(args[1:] if name == "to" else [CPU]), **kwargs)
        if name in ("numpy", "__array__") and on_gpu(args[0]) and not kwargs.get("force"):
            raise TypeError("a GPU tensor cannot become an array")
        operands, device = tensors_in(args, kwargs), kwargs.get("device")
        if name in INDEXING:  # A GPU tensor takes indices from either side, and a slice takes values from either.
            indices = [index for index in tensors_in(args[1]) if index.dim()]
            operands = [args[0], *filter(on_gpu, indices), *tensors_in(args[2:] if indices else ())]
        gpu = any(map(on_gpu, operands)) if device is None else torch.device(device).type == "cuda"
        if device is not None:
            if name == "as_tensor" and operands:
                return self.move(args[0], **kwargs)
            kwargs = kwargs | {"device": CPU}
        elif gpu and any(tensor.dim() and not on_gpu(tensor) for tensor in operands):
            raise RuntimeError(f"{name} mixes CPU and GPU tensors")
        if gpu and kwargs.get("generator"):
            raise RuntimeError(f"{name} draws on the GPU from a CPU generator")
        return placed(function(*args, **kwargs), gpu)

    def move(self, tensor, *args, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        like = tensors_in(args) or [tensor]
        gpu = device.type == "cuda" if device and not tensors_in(args) else on_gpu(like[0])
        return placed(tensor.to(dtype or tensor.dtype, copy=gpu != on_gpu(tensor)), gpu)
