"""One training command, read together with the script that it runs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpufit.core.doubts import Doubt
from gpufit.core.folders import find_file
from gpufit.documents.program import Program
from gpufit.documents.python.options import ScriptOptions, script_options
from gpufit.documents.shell.commands import processes
from gpufit.documents.shell.commands.arguments import (
    CONFIG_FILE,
    Argument,
    Arguments,
    read_arguments,
    value_of,
)
from gpufit.documents.shell.commands.frameworks import Framework
from gpufit.documents.shell.commands.launchers import Parts
from gpufit.documents.shell.interpreter import Invocation
from gpufit.documents.shell.words import Word
from gpufit.documents.values import Computed, KeyPath, merged_over, nested

if TYPE_CHECKING:
    from gpufit.documents.hydra import App, Composition

POSITIONAL_CONFIG = "config"
_CONFIG_FLAG = re.compile(
    r"((train|training|run|exp|experiment|yaml|gin|hparams?)_?)?(config|cfg|conf)(_?(file|path))?"
    r"|c|opt|base|hparams(_file)?|yaml(_(file|path))?|recipe"
)
_DEEPSPEED_FLAGS = ("deepspeed_config", "deepspeed")
_HYDRA_FLAGS = {"cn": "config-name", "cp": "config-path", "cd": "config-dir"}
_BATCH = re.compile(
    r"(?!.*(eval|val|test|dev|predict|infer|gen|sampl(e_|ing)|accum|log))"
    r".*(batch|(\b|_)m?bsz?\b|_per_gpu)",
    re.I,
)
_METHOD = re.compile(r"(?<![a-z])(dpo|kto|orpo|cpo|grpo|reward)(?![a-z])")


class Neighbours:
    """The files around a script. Each is read once, however often the script is."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.options_of = cache(script_options)
        self.app_of = cache(_hydra_app)


def _hydra_app(script: Path, flags: tuple[tuple[str, str], ...]) -> App | None:
    if b"hydra" not in script.read_bytes():
        return None
    from gpufit.documents.hydra import find_app  # slow to import, so only when needed

    return find_app(script, dict(flags))


@dataclass(frozen=True)
class Command:
    invocation: Invocation
    parts: Parts
    neighbours: Neighbours

    @property
    def framework(self) -> Framework:
        return self.parts.framework or Framework()

    def find(self, name: str) -> Path | None:
        return find_file(name, self.neighbours.path, self.invocation.folder)

    @cached_property
    def script(self) -> Path | None:
        name = self.parts.program.text
        return self.find(name if name.endswith(".py") else f"{name.replace('.', '/')}.py")

    @cached_property
    def options(self) -> ScriptOptions:
        found = self.neighbours.options_of(self.script) if self.script else None
        return found or ScriptOptions({}, is_complete=False)

    @cached_property
    def given(self) -> Arguments:
        """The program's own words. One without a flag may be its config file."""
        given = read_arguments(self.parts.words, self.options.options)
        files = [word for word in given.others if CONFIG_FILE.fullmatch(word.text)]
        name = POSITIONAL_CONFIG if files else self.framework.positional
        for word in (files or given.others)[:1] if name else ():
            given.others.remove(word)
            given.settings.insert(
                0, Argument((str(name),), value_of([word]), "value", [word], [word])
            )
        return given

    def _is_for_launcher(self, argument: Argument) -> bool:
        is_shared = self.framework.has_launcher and argument.form != "key=value"
        return is_shared and argument.key[0] in processes.OPTIONS

    @cached_property
    def launching(self) -> processes.Launching:
        options = read_arguments(self.parts.launcher_words[1:], {}).settings
        options += filter(self._is_for_launcher, self.given.settings)
        inline = [word for word in self.parts.wrappers if re.match(r"\w+=", word.known_start)]
        names = [word.text.partition("=")[0] for word in inline]
        environment = {
            name: word.cut(len(name) + 1) for name, word in zip(names, inline, strict=True)
        }
        environment = {**self.invocation.environment, **environment}
        return processes.read_launching(self.parts, options, environment, self.find)

    @cached_property
    def composition(self) -> Composition | None:
        """The config of a Hydra app, with this command's overrides."""
        flags = {
            _HYDRA_FLAGS.get(name, name): str(argument.value)
            for argument in self.given.settings
            if (name := argument.flag.lstrip("-")) and argument.form != "key=value"
        }
        app = self.script and self.neighbours.app_of(self.script, tuple(flags.items()))
        if not app:
            return None
        removals = [word.text for word in self.given.others if word.text.startswith("~")]
        return app.compose([*map(_as_override, self._overrides), *removals])

    @property
    def _overrides(self) -> list[Argument]:
        return [argument for argument in self.given.settings if argument.form == "key=value"]

    @cached_property
    def settings(self) -> list[Argument]:
        """The arguments that are the program's own."""
        if self.composition:
            keys = self.composition.keys
            return [replace(self._overrides[at], key=key) for key, at in keys.items()]
        return [argument for argument in self.given.settings if not self._is_for_launcher(argument)]

    def argument_at(self, key: KeyPath) -> Argument | None:
        """The last argument that gives the key its value, or a value that holds it."""
        arguments = reversed([*self.launching.arguments, *self.settings])
        return next((one for one in arguments if key[: len(one.key)] == one.key), None)

    @cached_property
    def data(self) -> dict[str, Any]:
        launch = nested((one.key, one.value) for one in self.launching.arguments)
        if self.composition:
            return merged_over(launch, self.composition.data)
        return merged_over(launch, nested((one.key, one.value) for one in self.settings))

    @cached_property
    def batch(self) -> Argument | None:
        """The argument that looks most like the training batch."""
        batches = [one for one in self.settings if _BATCH.match(".".join(map(str, one.key)))]
        return min(batches, key=lambda one: "global" in one.flag, default=None)

    @cached_property
    def config_file(self) -> Argument | None:
        files = [one for one in self.settings if _names_a_config(one)]
        named = [one for one in files if _CONFIG_FLAG.fullmatch(str(one.key[0]))]
        if (
            not named and not self.batch and not self.takes_booleans
        ):  # it may leave all to DeepSpeed
            named = [one for one in files if one.key[0] in _DEEPSPEED_FLAGS]
        if not named and self.framework.form == "key=value":  # torchtune has configs of its own
            named = [one for one in self.settings if one.key == ("config",)]
        return None if self.composition else next(iter(named), None)

    @property
    def takes_booleans(self) -> bool:
        """Whether `--flag False` is understood, as by the parsers of Transformers and LitGPT."""
        if self.options.is_complete or "no_trainer" in self.parts.name:
            return False
        names = {"per_device_train_batch_size", "model_name_or_path"}
        is_named = any(one.key[0] in names for one in self.settings)
        return is_named or self.framework.dialect is not None

    @property
    def unread(self) -> list[Word]:
        """The words that are no setting, and that no edit may touch."""
        read = {
            id(word) for one in [*self.launching.arguments, *self.settings] for word in one.words
        }
        inline = tuple(f"{name}=" for name in self.launching.launch.keys)
        words = [word for word in self.invocation.words if id(word) not in read]
        return [word for word in words if not word.text.startswith(inline)]

    @cached_property
    def program(self) -> Program:
        facts, method = {**self.framework.facts}, _METHOD.search(self.parts.name.lower())
        if method and "trainer" not in facts:
            facts["trainer"] = method[1]
        options = self.options.options.items()
        own = {name: one.default for name, one in options if one.flags and one.default is not None}
        return Program(
            framework=self._dialect,
            facts=facts,
            doubts=[*self.launching.doubts, *self._doubts()],
            launch=replace(
                self.launching.launch, per_model=processes.processes_per_model(self.settings)
            ),
            defaults={**self.launching.defaults, **self.framework.defaults, **own},
            config_key=str(self.config_file.key[0]) if self.config_file else None,
            takes_new_keys=bool(self.batch) and self.framework.takes_new_keys,
            words=[word.text for word in self.invocation.words],
            is_runnable=True,
            folder=self.invocation.folder,
        )

    @property
    def _dialect(self) -> str | None:
        if self.composition:
            return "hydra"
        # These borrow the Trainer's names, but have neither its other options nor its defaults.
        has_own_loop = "no_trainer" in self.parts.name
        return "generic" if has_own_loop else self.framework.dialect

    def _doubts(self) -> Sequence[Doubt]:
        hidden = [word.text for word in self.given.others if not word.known_start and word.text]
        doubts = [
            Doubt(
                f"The command also passes {text[:80]}, which may hold settings. Only a run can "
                "tell: add --virtual.",
                "either",
            )
            for text in hidden
        ]
        if self.framework.unmodelled:
            doubts.append(Doubt(f"{self.framework.unmodelled} is not modelled.", "either"))
        if self.composition and self.composition.missing:
            missing = ", ".join(self.composition.missing)
            doubts.append(Doubt(f"These Hydra configs were not found: {missing}.", "either"))
        return doubts


def _names_a_config(argument: Argument) -> bool:
    is_text = isinstance(argument.value, str | Computed) and len(argument.key) == 1
    return is_text and bool(CONFIG_FILE.fullmatch(str(argument.value)))


def _as_override(argument: Argument) -> str:
    word = argument.words[0]
    return word.text if word.is_known else f"{argument.flag}=${argument.values[0].text.lstrip('$')}"
