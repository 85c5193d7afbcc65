"""What the Python script of a command shows beyond its flags: its trainer, and its own choices."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpufit.core.doubts import Direction, Doubt
from gpufit.core.errors import GpufitError
from gpufit.core.run import DTYPE_NAMES
from gpufit.documents.encoding import decode
from gpufit.documents.python.syntax import Source
from gpufit.documents.python.trainer.runs import TRL_METHODS
from gpufit.documents.reading import read_limited

_PARSERS = ("HfArgumentParser", "TrlParser", "H4ArgumentParser")
_PLAIN_TRAINERS = ("Trainer", "Seq2SeqTrainer")
_ARGUMENTS = re.compile(rf"\w*TrainingArguments|({'|'.join(TRL_METHODS)})Config")
_NO_MODELS = re.compile(r"Tokenizer|Processor|Extractor|Config|Scheduler|Peft", re.I)
_SIZE_SETTING = re.compile(r"per_device_\w+|gradient_(accumulation_steps|checkpointing)|bf16|fp16")
# TRL's parser takes these flags from any script, but only these functions act on them.
_READ_BY = {"get_peft_config": "use_peft", "get_quantization_config": "load_in_4bit"}
# A call, what it does, which way that moves memory, and the options that may be its switch.
_TECHNIQUES: Sequence[tuple[str, str, Direction, str]] = [
    ("get_peft_model|LoraConfig", "adds adapters", "saves", "lora|peft|adapter"),
    ("BitsAndBytesConfig|GPTQConfig", "quantizes the model", "either", "bit|quant|q_?lora|int[48]"),
]


@dataclass(frozen=True)
class ScriptSource:
    """With its defaults, that of a script which cannot be read or shows no Trainer."""

    dialect: str | None = None
    facts: Mapping[str, object] = field(default_factory=dict)
    defaults: Mapping[str, object] = field(default_factory=dict)  # of its own dataclasses
    doubts: Sequence[Doubt] = ()
    parses_trainer_flags: bool | None = None  # None where it does not show
    ignored: Collection[str] = ()  # flags that it takes, and does nothing with


def read_source(path: Path, flags: Collection[str]) -> ScriptSource:
    """`flags` are the names that the command gives, or that the script gives to argparse."""
    try:
        text = decode(read_limited(path))
        is_relevant = re.search("Trainer|TrainingArguments|per_device_train_batch_size", text)
        return _Reader(Source(text), path.name, flags).read() if is_relevant else ScriptSource()
    except (GpufitError, OSError, ValueError, RecursionError):
        return ScriptSource()


class _Reader:
    def __init__(self, source: Source, name: str, flags: Collection[str]) -> None:
        self.source, self.name = source, name
        self.nodes = list(ast.walk(source.tree))
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.classes = {node.name: node for node in self.nodes if isinstance(node, ast.ClassDef)}
        self.parsers = [call for call in self.calls if _name(call.func) in _PARSERS]
        self.parsed = self._with_bases(
            {_name(node) for parser in self.parsers for node in ast.walk(parser)}
        )
        self.fields = dict(self._fields())
        self.flags = {*flags, *self.fields}
        self.trainers = self._calls(r"\w*Trainer")
        self.loads = [
            call
            for call in self._calls("from_pretrained")
            if not _NO_MODELS.search(source.of(call.func))
        ]

    def read(self) -> ScriptSource:
        own_arguments = [call for call in self._calls(_ARGUMENTS.pattern) if call.keywords]
        declares_batch = any(
            "per_device_train_batch_size" in self.source.of(call)
            for call in self._calls("add_argument")
        )
        if not (self.parsers or own_arguments):
            dialect = None if self.trainers or not declares_batch else "generic"
            return ScriptSource(dialect, parses_trainer_flags=False if declares_batch else None)
        kinds = self._with_bases({_name(call.func) for call in self.trainers})
        methods = {TRL_METHODS.get(kind.removesuffix("Trainer")) for kind in kinds} - {None}
        facts: dict[str, object] = {"trainer": methods.copy().pop()} if len(methods) == 1 else {}
        dtypes = {DTYPE_NAMES.get(_name(node)) for node in self._dtypes()}
        if len(dtypes) == 1 and None not in dtypes:
            facts["dtype"] = dtypes.pop()
        doubts = [*self._trainer_doubts(len(methods)), *self._model_doubts(facts)]
        doubts += [self._doubt("writes its own arguments", call) for call in own_arguments[:1]]
        return ScriptSource(
            self._dialect(kinds, methods),
            facts,
            {name: default for name, default in self.fields.items() if default is not None},
            doubts,
            parses_trainer_flags=bool(self.parsers) and not own_arguments,
            ignored=[flag for function, flag in _READ_BY.items() if not self._calls(function)],
        )

    def _dialect(self, kinds: Collection[str], methods: Collection[object]) -> str | None:
        """TRL's defaults come with its config classes, and not with its trainers alone."""
        has_trl_config = any(name.removesuffix("Config") in TRL_METHODS for name in self.parsed)
        if has_trl_config and methods:
            return "trl"
        if methods:
            return "transformers" if "TrainingArguments" in self.parsed else None
        return "transformers" if any(kind in _PLAIN_TRAINERS for kind in kinds) else None

    def _calls(self, pattern: str) -> list[ast.Call]:
        return [call for call in self.calls if re.fullmatch(pattern, _name(call.func))]

    def _with_bases(self, names: set[str]) -> set[str]:
        own = [self.classes[name] for name in names if name in self.classes]
        bases = {_name(base) for one in own for base in one.bases}
        return names if bases <= names else self._with_bases(names | bases)

    def _fields(self) -> Iterator[tuple[str, object]]:
        """The fields of the script's own dataclasses that its parser is given, with defaults."""
        for name, one in self.classes.items():
            for statement in one.body if name in self.parsed else ():
                if isinstance(statement, ast.AnnAssign):
                    yield _name(statement.target), _default(statement.value)

    def _dtypes(self) -> list[ast.expr]:
        keywords = (keyword for call in self.loads for keyword in call.keywords)
        return [keyword.value for keyword in keywords if keyword.arg in ("dtype", "torch_dtype")]

    def _trainer_doubts(self, methods: int) -> Iterator[Doubt]:
        if methods > 1:
            yield self._doubt("has several kinds of trainer", self.trainers[0])
        for call in self.trainers:
            name = _name(call.func)
            method = name.removesuffix("Trainer")
            if name not in _PLAIN_TRAINERS and TRL_METHODS.get(method) != method.lower():
                yield self._doubt(f"trains with {name}", call)
        for node in self.nodes:
            is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_set and _SIZE_SETTING.fullmatch(_name(node)):
                yield self._doubt(f"sets {_name(node)} itself", node)

    def _model_doubts(self, facts: Mapping[str, object]) -> Iterator[Doubt]:
        for pattern, effect, direction, switches in _TECHNIQUES:
            if (calls := self._calls(pattern)) and not self._has_flag(switches):
                yield self._doubt(effect, calls[0], direction)
        has_dtype_flag = self._has_flag("^(torch_)?dtype$") or "ModelConfig" in self.parsed
        if self._dtypes() and "dtype" not in facts and not has_dtype_flag:
            yield self._doubt("chooses the dtype of the weights", self._dtypes()[0])
        holders = {
            self.source.of(node.targets[0]): node
            for node in self.nodes
            if isinstance(node, ast.Assign) and not set(self.loads).isdisjoint(ast.walk(node.value))
        }
        # A reference model is traced with the trainers that have one.
        has_reference = facts.get("trainer") in ("dpo", "kto")
        if len(holders) > 1 + has_reference:
            yield self._doubt("loads several models", list(holders.values())[-1], "adds")

    def _has_flag(self, pattern: str) -> bool:
        return any(re.search(pattern, flag) for flag in self.flags)

    def _doubt(self, what: str, node: ast.AST, direction: Direction = "either") -> Doubt:
        place = f"{self.name}, {self.source.place(node)}"
        message = f"The script {what} ({place}), which is not modelled. --virtual would show it."
        return Doubt(message, direction)


def _name(node: ast.AST) -> str:
    """The last part of a dotted name, or the text of a string."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Constant(str(name)):
            return name
    return ""


def _default(node: ast.expr | None) -> object:
    if isinstance(node, ast.Call) and _name(node.func) == "field":
        node = next((keyword.value for keyword in node.keywords if keyword.arg == "default"), None)
    is_plain = isinstance(node, ast.Constant) and isinstance(node.value, str | int | float)
    return getattr(node, "value", None) if is_plain else None
