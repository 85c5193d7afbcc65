"""Bring up the virtual device, after trying it in a process whose crash does no harm."""

from __future__ import annotations

import faulthandler
import os
import warnings

import torch

from gpufit.virtual_gpu.device import (
    composites,
    cuda_api,
    foreign,
    guesses,
    kernels,
    legacy,
    native,
    storages,
)


def install() -> None:
    """Raises an exception that says why, if the device does not work here."""
    torch.set_num_threads(1)  # there is no arithmetic to speak of, and threads do not fork
    torch.autograd.set_multithreading_enabled(False)
    torch.distributions.Distribution.set_default_validate_args(False)
    cuda_api.install()
    legacy.install()
    storages.install()
    guesses.install()
    kernels.install()
    composites.install()
    _try_in_a_fork()
    native.install()
    foreign.install()
    faulthandler.enable()  # if native code still reads a made-up address, show where


def _try_in_a_fork() -> None:
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads, which it does not use
        child = os.fork()
    if not child:
        try:
            native.install()
            _self_test()
            os.write(writing, b"passed")
        except Exception as error:
            os.write(writing, repr(error).encode()[:300])
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, errors="replace") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    if answer != "passed":
        raise RuntimeError(f"its self-test failed: {answer or 'the process crashed'}")


def _self_test() -> None:
    weight = torch.tensor([1.0, 2.0], device="cuda", requires_grad=True)
    weight.clone().backward(weight.detach())
    large = torch.empty(1 << 20, device="cuda")
    with_large = torch.cuda.memory_allocated()
    del large
    checks = {
        "a tensor is on the GPU": weight.is_cuda,
        "gradients arrive": weight.grad is not None and weight.grad.tolist() == [1.0, 2.0],
        "memory is freed": with_large - torch.cuda.memory_allocated() == 4 << 20,
    }
    if failed := [name for name, passed in checks.items() if not passed]:
        raise RuntimeError(f"it is not true that {failed[0]}")
