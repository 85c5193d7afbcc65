"""Take a command apart: what only wraps it, the launcher with its options, and the program."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpufit.documents.shell.commands.arguments import CONFIG_FILE, is_flag
from gpufit.documents.shell.commands.frameworks import FRAMEWORKS, MODULES, Framework
from gpufit.documents.shell.words import Word

# Each starts the command that follows its own options.
_WRAPPERS = """srun mpirun mpiexec horovodrun nohup setsid time timeout env exec command sudo nice
taskset numactl stdbuf xvfb-run nsys uv uvx poetry pdm pipenv pixi hatch conda mamba micromamba
docker podman singularity apptainer""".split()
_PYTHON = re.compile(r"(i?python|py)[\d.]*(\.exe)?")
_LAUNCHERS = {
    **dict.fromkeys(["torchrun", "torch.distributed.run", "torch.distributed.launch"], "torchrun"),
    **dict.fromkeys(
        ["accelerate", "accelerate-launch", "accelerate.commands.launch"], "accelerate"
    ),
    **dict.fromkeys(["deepspeed", "deepspeed.launcher.runner"], "deepspeed"),
}
_TOOLS = "pip venv pytest wandb tensorboard tensorboard.main spacy nltk.downloader http.server"
_NEVER_TRAINS = ("echo", "printf", "gpufit", "cp", "mv", *FRAMEWORKS)
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")


@dataclass(frozen=True)
class Parts:
    wrappers: Sequence[Word]
    launcher: str | None
    launcher_words: Sequence[Word]  # the one after which its options go, and then those
    program: Word  # a script, a module, or a framework's own command
    framework: Framework | None
    words: Sequence[Word]  # the program's own

    @property
    def name(self) -> str:
        return name_of(self.program).removesuffix(".py")


def name_of(word: Word) -> str:
    return PurePosixPath(word.text.replace("\\", "/")).name.removesuffix(".exe")


def starts_python(name: str) -> bool:
    """Whether a command that begins with this word may start a Python program."""
    return name in _WRAPPERS or bool(_VARIABLE.match(name)) or _is_start(name)


def _is_start(name: str) -> bool:
    is_known = name in _LAUNCHERS or name in FRAMEWORKS or _PYTHON.fullmatch(name)
    return bool(is_known) or name.endswith(".py")


def parts_of(words: Sequence[Word]) -> Parts | None:
    """None for a command that cannot be one that trains."""
    return _python_parts(words) or _other_parts(words)


def _other_parts(words: Sequence[Word]) -> Parts | None:
    """Any other program, such as `fairseq-train`, counts if it is given a batch or a config."""
    skipped = ("bash", "sh", "sbatch", *_WRAPPERS)
    start = next(
        (
            at
            for at, word in enumerate(words)
            if not (word.text in skipped or is_flag(word) or _VARIABLE.match(word.text))
        ),
        None,
    )
    if start is None or words[0].text.startswith("-") or name_of(words[start]) in _NEVER_TRAINS:
        return None
    texts = [word.text for word in words[start:]]
    has_batch = any(re.match(r"--[\w.-]*batch[\w.-]*(=|$)", text) for text in texts)
    is_named = "train" in name_of(words[start]) or texts[1:2] in (["train"], ["fit"])
    if not (has_batch or (is_named and any(map(CONFIG_FILE.fullmatch, texts[1:])))):
        return None
    return Parts(words[:start], None, (), words[start], None, words[start + 1 :])


def _python_parts(words: Sequence[Word]) -> Parts | None:
    first = words[0]
    if first.is_known and not (starts_python(name_of(first)) or _VARIABLE.match(first.text)):
        return None
    starts = (
        at
        for at, word in enumerate(words)
        if _is_start(name_of(word)) and not is_flag(word) and not _VARIABLE.match(word.text)
        if at == 0 or words[at - 1].text not in ("-n", "--name", "--with", "-J", "--job-name")
    )
    start = next(starts, None)
    if start is None or "pip" in [word.text for word in words[:start]]:
        return None
    at: int | None = start
    if _PYTHON.fullmatch(name_of(words[start])):
        at = _program_after(words, start)
    launcher = None if at is None else _LAUNCHERS.get(name_of(words[at]))
    launcher_words: Sequence[Word] = ()
    if at is not None and launcher:
        if name_of(words[at]) == "accelerate":
            if [word.text for word in words[at + 1 : at + 2]] != ["launch"]:
                return None
            at += 1
        options, at = at, _program_after(words, at)
        launcher_words = words[options:at]
    if at is None or words[at].text in _TOOLS.split():
        return None
    name = name_of(words[at])
    if name in MODULES:
        framework, rest = MODULES[name], words[at + 1 :]
    elif name in FRAMEWORKS:
        found = FRAMEWORKS[name](words[at + 1 :])
        if found is None:
            return None
        framework, rest = found
    else:
        framework, rest = None, words[at + 1 :]
    return Parts(words[:start], launcher, launcher_words, words[at], framework, rest)


def _program_after(words: Sequence[Word], launcher: int) -> int | None:
    """The position of the script or the module that follows a launcher's options."""
    for at in range(launcher + 1, len(words)):
        word, before = words[at], words[at - 1]
        if word.text in ("-c", "-"):
            return None
        if is_flag(word):
            continue
        is_named = word.text.endswith(".py") or before.text in ("-m", "--module")
        may_be_a_value = is_flag(before) and "=" not in before.text and before.text != "-u"
        if is_named or name_of(word) in FRAMEWORKS or (word.is_known and not may_be_a_value):
            return at
    # A script whose name is unknown stands where no option could take it.
    return next((at for at in range(launcher + 1, len(words)) if _stands_free(words, at)), None)


def _stands_free(words: Sequence[Word], at: int) -> bool:
    before = words[at - 1]
    return not is_flag(words[at]) and (
        not is_flag(before) or "=" in before.text or before.text == "-u"
    )
