"""The functions and methods of Python and of common libraries whose results are known."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

from gpufit.documents.python.operators import FUNCTIONS, TEXT_METHODS, apply
from gpufit.documents.python.values import (
    REST,
    Arguments,
    Call,
    Foreign,
    Function,
    Record,
    Value,
    made_by,
    unknown,
)

if TYPE_CHECKING:
    from gpufit.documents.python.interpreter import Interpreter

# These make a mapping, or an object with attributes, from a mapping and keywords.
_MAPPINGS = """dict OrderedDict ConfigDict CfgNode EasyDict AttrDict DotDict Munch Box Namespace
SimpleNamespace""".split()
# These methods of torch.nn.Module and of TrainingArguments return the object itself.
_CHAINED = """to cuda half bfloat16 float double eval requires_grad_ set_training set_evaluate
set_testing set_save set_logging set_push_to_hub set_optimizer set_lr_scheduler
set_dataloader""".split()
# These show values to the user, and so should show the edited ones.
_REPORTS = "print pprint display info debug warning".split()
_TRACKERS = ("wandb.", "swanlab.", "mlflow.", "trackio.")
# The functions of torch.cuda that tell a GPU's generation, and the part of their result that does.
_CAPABILITIES = (
    ("get_device_capability", ""),
    ("get_device_capability", "0"),
    ("get_device_properties", "major"),
)
_READS_ONLY = "keys values items index count lock unlock freeze defrost dump to_dict".split()


def call_function(
    code: Interpreter, callee: Foreign, arguments: Arguments, node: ast.AST
) -> Value | None:
    """The result, or None for a function that is not known."""
    name, given = "" if callee.owner else callee.name, arguments.all()
    short = callee.name.rpartition(".")[2]
    # A script may also read its settings back from wandb.config.
    if short in _REPORTS or (name.startswith(_TRACKERS) and "wandb.config" not in code.source.text):
        return unknown(node)
    if name in FUNCTIONS and not arguments.keywords and not arguments.rest:
        result = apply(FUNCTIONS[name], *given)
        is_same = len(given) == 1 and name in ("int", "bool", "str") and given[0].content is result
        return given[0].passed_on(node) if is_same else Value(result, node, given)
    if name and short in _MAPPINGS:
        record = Record("dict", node=node)
        _update(code, record, arguments)
        return Value(record, node)
    return (
        _about_the_gpu(code, name, arguments, node)
        or _about_the_launch(code, name, arguments, node)
        or _about_attributes(code, name, arguments, node)
        or _about_objects(code, name, arguments, node)
    )


def _about_the_gpu(
    code: Interpreter, name: str, arguments: Arguments, node: ast.AST
) -> Value | None:
    short = name.rpartition(".")[2]
    # torch counts the slow emulation of bf16 as support, unless it is told not to.
    counts_emulation = short in ("is_bf16_supported", "is_torch_bf16_gpu_available")
    is_unsloth = name in ("unsloth.is_bf16_supported", "is_bfloat16_supported")
    if is_unsloth or name == "unsloth.is_bfloat16_supported":
        code.asks_about_gpu = True
        return Value(code.is_ampere, node)
    if name == "torch.cuda.is_available" or (counts_emulation and not arguments.all()):
        return Value(True, node)
    if name == "torch.backends.mps.is_available":
        return Value(False, node)
    return None


def compare_generation(
    code: Interpreter, operation: ast.cmpop, left: Value, right: Value
) -> bool | None:
    """Answers tests such as `torch.cuda.get_device_capability()[0] >= 8`, and no others."""
    asked = left.content
    if not (isinstance(asked, Foreign) and asked.owner):
        return None
    if (asked.owner.name.removeprefix("torch.cuda."), asked.name) not in _CAPABILITIES:
        return None
    items = (right.content.items() if isinstance(right.content, Record) else None) or [right]
    bound = [item.content for item in items]
    if bound in ([8], [8, 0]) and isinstance(operation, ast.GtE | ast.Lt):
        code.asks_about_gpu = True
        return code.is_ampere == isinstance(operation, ast.GtE)
    return None


def _about_the_launch(
    code: Interpreter, name: str, arguments: Arguments, node: ast.AST
) -> Value | None:
    """The script is read as if it were started in one process, with no options."""
    first = arguments.get(at=0) or unknown()
    if name == "click.option":
        return Value(code.parsers.add_click_option(arguments, node))
    if name in ("typer.Option", "typer.Argument"):
        return arguments.get("default", at=0) or unknown(node)
    if name.startswith("absl.flags.DEFINE_") and isinstance(first.content, str):
        flag = Foreign(f"absl.flags.FLAGS.{first.content}")
        default = arguments.get("default", at=1) or unknown(node)
        code.memory.write(code.parsers.defaults, first.content, default)
        for reader in (flag, flag.member("value")):  # FLAGS.name, or the holder's value
            code.memory.write(code.assigned, reader, default)
        return Value(flag, node)
    if name in ("os.environ.get", "os.getenv") and first.content == "WORLD_SIZE":
        code.asks_about_processes = True
        return Value((arguments.get("default", at=1) or Value(None)).content, node)
    if name == "accelerate.notebook_launcher" and isinstance(first.content, Function):
        given = (arguments.get("args", at=1) or Value(Record("list"))).content
        if isinstance(given, Record) and (items := given.items()) is not None:
            return code.call(first, Arguments(items), node)
    return None


def _about_attributes(
    code: Interpreter, name: str, arguments: Arguments, node: ast.AST
) -> Value | None:
    match name, arguments.positional:
        case "getattr", [owner, Value(content=str(attribute)), *default]:
            content = owner.content
            if default and isinstance(content, Record) and not content.get(attribute):
                return unknown(node, default)
            return code.attribute(owner, attribute, node)
        case "setattr", [owner, attribute, value]:
            code.store(owner, attribute, value, node)
            return Value(None)
        case "vars", [Value(content=Record()) as owner]:
            return owner.passed_on(node)
        case "super", _:
            view = code.parent_view()
            return Value(view) if view else None
    return None


def _about_objects(
    code: Interpreter, name: str, arguments: Arguments, node: ast.AST
) -> Value | None:
    match name, arguments.positional:
        case "dataclasses.field" | "pydantic.Field", _:
            if factory := arguments.get("default_factory"):
                return code.call(factory, Arguments(), node)
            return arguments.get("default", at=0) or unknown(inputs=[Value(None, node)])
        case "functools.partial", [Value(content=Function() as function), *more]:
            bound = function.bound.followed_by(Arguments(more, arguments.keywords, arguments.rest))
            return Value(replace(function, bound=bound), node)
        case "copy.deepcopy" | "dataclasses.asdict", [Value(content=Record() as record)]:
            return Value(code.copy(record, deep=True), node)
        case "copy.copy" | "list" | "tuple", [Value(content=Record() as record)]:
            if name == "copy.copy" or record.kind == "list":
                return Value(code.copy(record, deep=False), node)
        case "dataclasses.replace", [Value(content=Record() as record)]:
            changed = code.copy(record, deep=False)
            _update(code, changed, Arguments((), arguments.keywords, arguments.rest))
            code.objects.append(changed)
            return Value(changed, node)
        case "dataclasses.replace", [Value(content=Foreign("", Call() as made))]:
            if made.name.endswith(("Arguments", "Config")):
                return _made_again(code, made, arguments, node)
        case "tyro.cli", [Value(content=Record(kind="class")) as cls]:
            return code.call(cls, Arguments(), node)
    return None


def _made_again(code: Interpreter, made: Call, changes: Arguments, node: ast.AST) -> Value:
    """A library's dataclass with some values replaced. The others are edited by replacing them."""
    old = dict(zip(["output_dir"], made.arguments.positional, strict=False))
    old |= made.arguments.keywords
    old |= {member.name: value for member, value in code.assigned.items() if member.owner is made}
    kept = {name: Value(value.content, inputs=[value]) for name, value in old.items()}
    setters = [call for call in code.calls if call.owner is made and call.name.startswith("set_")]
    rest = Value(None, setters[0].node) if setters else changes.rest or made.arguments.rest
    given = Arguments((), ({} if setters else kept) | changes.keywords, rest)
    again = code.note(Foreign(made.name), node, given)
    again.subclass = made.subclass
    return Value(Foreign("", again), node)


def call_method(
    code: Interpreter, owner: Value, name: str, arguments: Arguments, node: ast.AST
) -> Value | None:
    """The result, or None for a method that is not known."""
    content = owner.content
    if isinstance(content, Record) and content.get(name):
        return None
    if result := _of_a_parser(code, owner, name, arguments, node):
        return result
    if isinstance(content, str):
        given = [owner, *arguments.all()]
        is_known = name in TEXT_METHODS and not arguments.keywords
        return Value(apply(getattr(str, name) if is_known else None, *given), node, given)
    if isinstance(content, Record) and not content.foreign_bases():
        return _of_a_record(code, content, name, arguments, node)
    if isinstance(content, Foreign) and content.owner and name in _CHAINED:
        code.note(content.member(name), node, arguments)
        return Value(content, node)
    return None


def _of_a_parser(
    code: Interpreter, owner: Value, name: str, arguments: Arguments, node: ast.AST
) -> Value | None:
    parsers, maker = code.parsers, made_by(owner)
    if name in ("add_argument", "parse_args"):
        parsers.receivers.add(maker)
    if name == "add_argument":
        parsers.add_argument(arguments, node)
    elif name == "set_defaults":
        parsers.set_defaults(arguments)
    elif name == "parse_args_into_dataclasses" and maker and not arguments.all():
        types = maker.arguments.get("dataclass_types", at=0) or unknown()
        classes = (types.content.items() if isinstance(types.content, Record) else None) or [types]
        made = [_with_defaults(code, cls, node) for cls in classes]
        return Value(Record("list", enumerate(made)), node)
    elif name in ("parse_args", "parse_known_args") and parsers.defaults:
        namespace = parsers.parse(arguments, node)
        is_alone = name == "parse_args"
        return namespace if is_alone else Value(Record("list", enumerate([namespace, unknown()])))
    else:
        return None
    return unknown(node)


def _with_defaults(code: Interpreter, cls: Value, node: ast.AST) -> Value:
    """A library's own arguments are left to the command line, which the file does not show."""
    is_own = isinstance(cls.content, Record) and not cls.content.foreign_bases()
    return code.call(cls, Arguments(), node) if is_own else unknown(inputs=[Value(None, node)])


def _of_a_record(
    code: Interpreter, record: Record, name: str, arguments: Arguments, node: ast.AST
) -> Value | None:
    first = arguments.get(at=0)
    if name in ("copy", "clone"):
        return Value(code.copy(record, deep=name == "clone"), node)
    if name in ("update", "merge") and record.kind != "list":
        _update(code, record, arguments)
        return Value(None)
    if name in ("get", "setdefault", "pop") and first and isinstance(first.content, str):
        found = record.get(first.content)
        if not found and REST in record.entries:
            return unknown(node, arguments.all())
        value = found or arguments.get(at=1) or Value(None)
        if name == "setdefault" or (name == "pop" and found):
            kept = value if name == "setdefault" else unknown(inputs=[Value(None, node)])
            code.memory.write(record.entries, first.content, kept)
        return Value(value.content, node, [value]) if name != "get" else value.passed_on(node)
    if record.kind in ("class", "object") and record.bases:
        return None
    if name not in _READS_ONLY and name != "get":
        code.uses += record.entries.values()
        code.memory.forget(record, unknown(node, arguments.all()))
    return unknown(node, [Value(record), *arguments.all()])


def _update(code: Interpreter, record: Record, arguments: Arguments) -> None:
    for other in [*arguments.positional, *filter(None, [arguments.rest])]:
        code.update(record, other)
    for key, value in arguments.keywords.items():
        code.memory.write(record.entries, key, value)
