"""torch.cuda.FloatTensor and its kin, which a CPU build of torch refuses to call."""

from __future__ import annotations

from typing import Any

import torch

_NAMES = "Float Double Half BFloat16 Long Int Short Char Byte Bool".split()


class _LegacyType(type):
    dtype: torch.dtype
    on_cpu: Any
    is_cuda = True

    def __call__(cls, *args: Any, **_: Any) -> Any:
        if args and isinstance(args[0], torch.Tensor):
            return args[0].to("cuda", cls.dtype)
        if all(isinstance(arg, int | torch.Size) for arg in args):
            return torch.empty(*args or [0], dtype=cls.dtype, device="cuda")
        return cls.on_cpu(*args).cuda()

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == cls.dtype


def install() -> None:
    for name in (f"{name}Tensor" for name in _NAMES):
        on_cpu = getattr(torch, name)
        fields = {"dtype": on_cpu.dtype, "on_cpu": on_cpu}
        setattr(torch.cuda, name, _LegacyType(f"torch.cuda.{name}", (), fields))  # `type` reads it
    set_default = torch.set_default_tensor_type

    def set_default_type(kind: Any) -> None:
        if isinstance(kind, str) and kind.startswith("torch.cuda."):
            kind = getattr(torch.cuda, kind.rpartition(".")[2])
        is_cuda = isinstance(kind, _LegacyType)
        torch.set_default_device("cuda" if is_cuda else None)
        set_default(kind.on_cpu if is_cuda else kind)

    vars(torch)["set_default_tensor_type"] = set_default_type
