"""Read the figures in PyTorch's out-of-memory messages, however a log has mangled them.

The wordings are those of CUDACachingAllocator.cpp and CUDAMallocAsyncAllocator.cpp in c10/cuda.
A terminal may break a line anywhere, so they are matched in lower case and without any spaces.
"""

from __future__ import annotations

import io
import json
import os
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Literal

from gpufit.core.errors import GpufitError

_BLOCK_CHARACTERS = 1 << 20
_LONGEST_MESSAGE = 8000  # enough for 200 other processes
_MOST_MESSAGES = 1000

_DECORATIONS = tuple(
    map(
        re.compile,
        (
            r"\x1b\[[0-9;?]*[A-Za-z]",  # colours
            r"\\(?:u001b\[[0-9;]*m|u[0-9a-f]{4}|[nr])",  # escapes in a notebook or a JSON log
            r"\[(?:rank|default)\d+\]:",  # torchrun
            r"\(\w+ pid=[^)\n]{1,40}\)",  # Ray
            r"  [\w-]{1,80}\.py:\d+ *\n",  # the right-hand column of Rich's log handler
        ),
    )
)
_KEPT = string.ascii_lowercase + string.digits + ".;_"
_DROPPED = bytes(set(range(256)) - set(_KEPT.encode()))
_START = re.compile("(?=triedtoallocate|currentlyallocated)")
_WINDOWS_TRACEBACK = re.compile(r'File "[A-Za-z]:\\')

_SIZE = r"(\d{1,20}(?:\.\d{1,3})?)(bytes|[kmg]ib)"
_UNIT_MIB = {"bytes": 2**-20, "kib": 2**-10, "mib": 1, "gib": 2**10}

# What a log without figures may hold instead: a pattern, what it means, and the next step.
_OTHER_FAILURES = (
    (
        "totalcapaci?ty|devicelimit",
        "the out-of-memory message is cut off",
        'Give all of it, from "CUDA out of memory" to the end of the line.',
    ),
    (
        "(?:cuda|hip)(?:error|_error_)?out_?of_?memory|_status_alloc_failed|allocationondevice",
        "this out-of-memory message does not say how much memory the GPU has",
        "Drop --error, and name the GPU with --gpu or its free memory with --target-vram.",
    ),
    (
        "defaultcpuallocator|cannotallocatememory|oom_?kill|outofmemorykilled|(?<!outof)memoryerror"
        "|sigkill|signalkilled|killed$",
        "the run was killed or ran out of the machine's RAM; the log shows no lack of GPU memory",
        "Use fewer data loader workers or less offloading, or ask for more RAM.",
    ),
)


@dataclass(frozen=True)
class OomMessage:
    """The figures of one message, in MiB."""

    wording: Literal["before 2.1", "since 2.1", "cudaMallocAsync"]
    requested: float
    capacity: float
    free: float
    allocated: float
    reserved: float  # what is allocated, and what the allocator keeps for reuse
    allowed: float | None = None  # by set_per_process_memory_fraction
    this_process: float | None = None
    processes: tuple[float, ...] = ()  # those named by number: in a container, the run is one
    variable: str = "PYTORCH_CUDA_ALLOC_CONF"  # that this release reads its settings from


@dataclass(frozen=True)
class OomLog:
    """The different messages of a log, oldest first. There is at least one."""

    messages: tuple[OomMessage, ...]
    on_windows: bool


OomSource = str | Path | BaseException | OomLog


def read_oom_log(source: OomSource) -> OomLog:
    """The messages in a file, a text or an exception. A string may be a path or a text."""
    if isinstance(source, OomLog):
        return source
    text = str(source)
    if not isinstance(source, Path | str) or (isinstance(source, str) and _is_text(source)):
        return _read(io.StringIO(text), None)
    try:
        with Path(text).open("rb") as stream:
            return read_oom_stream(stream, Path(text))
    except OSError as error:
        hint = "Save the out-of-memory message in a file, or pipe it to --error -."
        message = f"the file of --error cannot be read: {error.strerror}"
        raise GpufitError(message, hint, file=Path(text)) from None


def read_oom_stream(stream: io.BufferedReader, file: Path | None = None) -> OomLog:
    """The messages in a log of any length, in UTF-8, UTF-16 or a code page."""
    # Unlike a config, a log may hold control characters, and may end within a character.
    encoding = json.detect_encoding(stream.peek(4)[:4])
    text = io.TextIOWrapper(stream, encoding, errors="replace")
    try:
        return _read(text, file)
    finally:
        text.detach()


def _is_text(source: str) -> bool:
    # os.path.exists never raises, even for a text that is too long to be a name.
    return not os.path.exists(source) and len(source.split()) != 1  # noqa: PTH110


def _read(log: IO[str], file: Path | None) -> OomLog:
    messages: dict[OomMessage, None] = {}
    failures: set[tuple[str, str, str]] = set()
    on_windows, pending = False, ""
    for block in _blocks(log):
        on_windows = on_windows or bool(_WINDOWS_TRACEBACK.search(block))
        text = pending + _squeezed(block)
        *pieces, pending = _START.split(text)
        if len(pending) > _LONGEST_MESSAGE or not block:
            pieces, pending = [*pieces, pending], pending[-len("currentlyallocated") :]
        messages |= dict.fromkeys(filter(None, map(_parse, pieces)))
        messages = dict.fromkeys(list(messages)[-_MOST_MESSAGES:])
        if not messages and ("memory" in text or "kill" in text or "alloc" in text):
            failures |= {failure for failure in _OTHER_FAILURES if re.search(failure[0], text)}
    if messages:
        return OomLog(tuple(messages), on_windows)
    for failure in _OTHER_FAILURES:
        if failure in failures:
            raise GpufitError(*failure[1:], file=file)
    hint = 'Give the log that says "CUDA out of memory", or name the GPU with --gpu instead.'
    raise GpufitError("--error holds no CUDA out-of-memory message", hint, file=file)


def _blocks(log: IO[str]) -> Iterator[str]:
    """Runs of whole lines, and then an empty one to mark the end."""
    while block := log.read(_BLOCK_CHARACTERS):
        yield block + log.readline(_BLOCK_CHARACTERS)
    yield ""


def _squeezed(text: str) -> str:
    for decoration in _DECORATIONS:
        text = decoration.sub("", text)
    return text.encode("ascii", "ignore").lower().translate(None, _DROPPED).decode()


def _parse(text: str) -> OomMessage | None:
    """The message at the start of a squeezed text, if it has all the figures of a wording."""
    if not _START.match(text):
        return None
    text = text[:_LONGEST_MESSAGE]
    message = _since_2_1(text) or _before_2_1(text) or _malloc_async(text)
    if not message or not 0 <= message.free <= message.capacity > 0:
        return None
    # Where a figure is unknown or unlimited, as under WSL, torch prints 2**64 bytes.
    return replace(
        message,
        allowed=_if_possible(message.allowed, message),
        this_process=_if_possible(message.this_process, message),
        processes=tuple(size for size in message.processes if size <= message.capacity),
    )


def _if_possible(size: float | None, message: OomMessage) -> float | None:
    return size if size and size <= message.capacity else None


def _since_2_1(text: str) -> OomMessage | None:
    sizes = _each_size(
        text,
        "triedtoallocate#",
        "totalcapaci?tyof#",  # 2.1 and 2.2 spell it "capacty"
        "ofwhich#isfree",
        "#isallocatedbypytorch",  # with private pools, which a clause of their own repeats
        "#isreservedbypytorchbutunallocated",
    )
    if not sizes:
        return None
    requested, capacity, free, allocated, unallocated = sizes
    variable = re.search("pytorch_(?:cuda_|hip_)?alloc_conf", text)
    return OomMessage(
        "since 2.1",
        *(requested, capacity, free, allocated, allocated + unallocated),
        allowed=_size(text, "#allowed;"),
        this_process=_size(text, "thisprocesshas#"),
        processes=tuple(_sizes(text.partition("oftheallocated")[0], r"process\d+has#")),
        variable=variable[0].upper() if variable else OomMessage.variable,
    )


def _before_2_1(text: str) -> OomMessage | None:
    sizes = _each_size(
        text,
        "triedtoallocate#",
        "#totalcapacity",
        "#free;",
        "#alreadyallocated",
        "#reservedintotal",
    )
    if not sizes:
        return None
    requested, capacity, free, allocated, reserved = sizes
    allowed = _size(text, "#allowed;")
    return OomMessage("before 2.1", requested, capacity, free, allocated, reserved, allowed)


def _malloc_async(text: str) -> OomMessage | None:
    sizes = _each_size(
        text, "requested#", "devicelimit#", "freeaccordingtocuda#", "currentlyallocated#"
    )
    if not sizes:
        return None
    requested, capacity, free, allocated = sizes
    allowed = _size(text, "suppliedmemoryfraction#")
    return OomMessage("cudaMallocAsync", requested, capacity, free, allocated, allocated, allowed)


def _sizes(text: str, phrase: str) -> list[float]:
    """In MiB, every size that stands where the phrase has a #."""
    found = re.findall(phrase.replace("#", _SIZE), text)
    return [float(number) * _UNIT_MIB[unit] for number, unit in found]


def _size(text: str, phrase: str) -> float | None:
    return next(iter(_sizes(text, phrase)), None)


def _each_size(text: str, *phrases: str) -> list[float] | None:
    sizes = [size for phrase in phrases if (size := _size(text, phrase)) is not None]
    return sizes if len(sizes) == len(phrases) else None
