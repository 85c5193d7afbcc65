"""How one start of the program ended, and what to tell the user if that gives no answer."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gpufit.measure.launch import last_lines
from gpufit.measure.signatures import shows_host_out_of_memory
from gpufit.measure.virtual.protocol import Findings

# The optimizer's state exists after one step, and the third shows what the second left behind.
ENOUGH_STEPS = 3

_TRACEBACK = "Traceback (most recent call last)"
_DOWNLOAD = re.compile(
    r"URLError|ConnectionError|ConnectError|OfflineModeIsEnabled|LocalEntryNotFoundError|gaierror"
    r"|Network is unreachable|[Nn]ame resolution|Name or service not known|Could not resolve host"
    r"|[Cc]ouldn't (connect to|reach)|offline mode|Error downloading|Download failure|--online"
)
_MISSING_FILE = re.compile(
    r"FileNotFoundError|No such file or directory|DatasetNotFoundError|EmptyDatasetError"
    r"|[Dd]ataset.{0,200} not found|(file|folder|directory|path).{0,200} does(n't| not) exist"
)
_MISSING_MODULE = re.compile(r"ModuleNotFoundError|No module named|ImportError|command not found")


@dataclass(frozen=True)
class Attempt:
    findings: Findings | None  # None: no process used the GPU
    status: int | None  # None: gpufit stopped it
    output: str
    seconds: float
    stage: str  # the last that it reported
    is_hooked: bool  # some Python of the command loaded gpufit's hook
    is_forked: bool
    opened_config: bool
    timed_out: bool
    problem: str | None  # this machine was running out of memory or disk

    @property
    def is_clean(self) -> bool:
        """Whether it trained, and ended well or showed all that was wanted."""
        found = self.findings
        if found is None or not found.trace.events or found.ending == "out-of-memory":
            return False
        # A shell script may well end with status 0 after its Python has crashed.
        has_crashed = found.steps < ENOUGH_STEPS and _TRACEBACK in self.output
        return found.ending == "stopped" or (self.status == 0 and not has_crashed)

    @property
    def gives_an_answer(self) -> bool:
        found = self.findings
        if found is None or self.is_clean:
            return self.is_clean
        return found.ending == "running" or (
            found.ending == "exited" and found.steps >= ENOUGH_STEPS
        )

    @property
    def may_be_from_a_guess(self) -> bool:
        """Whether it is a crash that another guess could avoid."""
        lacks = any(self._shows(sign) for sign in (_DOWNLOAD, _MISSING_FILE, _MISSING_MODULE))
        return self.status is not None and not lacks

    @property
    def last_line(self) -> str:
        """Returns the line that best says why it failed."""
        if self.problem or self.timed_out:
            return self.problem or "it reached --timeout"
        lines = last_lines(self.output).splitlines()
        errors = [
            line for line in lines if re.match(r"(\[\w+\]: )?[\w.]+(Error|Exception)\b", line)
        ]
        return (errors or lines or [f"status {self.status}"])[-1].strip()[:300]

    def failure(self, online: bool) -> tuple[str, str]:
        """Returns the message and the hint of an attempt that gives no answer."""
        what, hint = self._cause(online)
        lines = last_lines(self.output)
        return f"{what}:\n{lines}" if lines else what, hint

    def _cause(self, online: bool) -> tuple[str, str]:
        if self.problem:
            return f"{self.problem}, and was stopped", "A small sample of its data is enough."
        if not self.is_hooked and not self.status:
            return (
                "the command started no Python that loaded gpufit's hook",
                "It must run Python 3.10 or later on this machine, without -I, -E or -S, and keep "
                "PYTHONPATH.",
            )
        if self.timed_out:
            stage = f" (last stage: {self.stage})" if self.stage else ""
            return (
                f"the program did not finish its first steps in {self.seconds:.0f} s{stage}",
                "If it is only slow, raise --timeout, or give it less data to prepare.",
            )
        if not self.status and (self.status is None or _TRACEBACK not in self.output):
            return (
                "the program ended without using the GPU",
                "Give a command that trains with PyTorch on cuda, and check its device option.",
            )
        return self._crash(online)

    def _crash(self, online: bool) -> tuple[str, str]:
        if self._shows(_DOWNLOAD) and not online:
            return (
                "the program tried to download something, and a virtual run has no network",
                "Download it first, or allow the network with --online.",
            )
        if "can't open file" in self.last_line:
            return "Python did not find the script", "Check its path."
        if self._shows(_MISSING_FILE):
            return (
                "the program did not find a dataset or a file",
                "A virtual run reads real data. A small sample in that place is enough.",
            )
        if self._shows(_MISSING_MODULE):
            return (
                "the program needs something that is not installed",
                "Install it, or name the Python that has it in the command.",
            )
        if shows_host_out_of_memory(self.output):
            return "the program ran out of this machine's main memory", "Give it less data to load."
        if self.findings is None and "Fatal Python error" not in self.output:
            return "the program failed before it used the GPU", "Check the command and its options."
        return (
            "the program failed on the virtual GPU",
            "If it runs on a real GPU, it may need values that tensors here do not have: "
            "measure it there with `gpufit search`.",
        )

    def _shows(self, sign: re.Pattern[str]) -> bool:
        """Source lines are indented, and may merely mention the words."""
        lines = last_lines(self.output).splitlines()
        if any(_TRACEBACK in line or line.startswith("  File") for line in lines):
            lines = [self.last_line, lines[-1]]
        return any(sign.search(line) for line in lines)
