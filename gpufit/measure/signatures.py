"""Tell from the output of a process that crashed whether it ran out of memory.

torch's own OutOfMemoryError never gets this far: the hook reports it as it is made.
"""

from __future__ import annotations

import re

_CERTAIN = re.compile(
    r"(CUDA|HIP|XPU|MPS backend) out of memory|(CUDA|HIP)( driver)? error: out of memory"
    r"|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|would exceed allowed memory"
    r"|(CUBLAS|CUDNN|CUSPARSE)_STATUS_ALLOC_FAILED|CUFFT_ALLOC_FAILED|DEVICE_ALLOCATION_FAILED"
    r"|Cuda failure 2 'out of memory'|Triton Error \[CUDA\]: out of memory"
    r"|Error out of memory at line"  # bitsandbytes prints this and exits
    r"|NVML_SUCCESS == r INTERNAL ASSERT FAILED"  # on MIG and Jetson
)
# A broken installation gives these too.
_POSSIBLE = re.compile(
    r"(CUBLAS|CUDNN)_STATUS_NOT_INITIALIZED|CUDNN_STATUS_(INTERNAL_ERROR|NOT_SUPPORTED)\b"
    r"|CUFFT_INTERNAL_ERROR|unable to find (an engine|a valid cuDNN algorithm)"
    r"|CUDA driver error: device not ready",
    re.IGNORECASE,
)
_HOST = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc"
    r"|(\b|_Array)MemoryError\b|\[Errno 12\]"
)


def shows_out_of_memory(output: str, smaller_batch_passed: bool) -> bool:
    crash = _crash_in(output)
    return bool(_CERTAIN.search(crash) or (smaller_batch_passed and _POSSIBLE.search(crash)))


def shows_host_out_of_memory(output: str) -> bool:
    return bool(_HOST.search(_crash_in(output)))


def _crash_in(output: str) -> str:
    """Return the crash alone, without advice or warnings that were printed before it."""
    _, traceback, crash = output.partition("Traceback (most recent call last)")
    lines = (crash if traceback else output).splitlines()
    # A traceback's source lines are indented, and may merely mention the words.
    return "\n".join(
        line
        for line in (lines if traceback else lines[-5:])
        if not re.match(r"(\[\w+\]:)?  ", line)
    )
