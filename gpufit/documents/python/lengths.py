"""The length at which a script cuts its samples, where no setting gives it."""

from __future__ import annotations

import ast
import re

from gpufit.core.doubts import ACTIVATIONS
from gpufit.documents.python.findings import Findings, fixed, is_given
from gpufit.documents.python.interpreter import Interpreter
from gpufit.documents.python.joins import first_join
from gpufit.documents.python.operators import truth
from gpufit.documents.python.trainer.runs import Run, is_trainer
from gpufit.documents.python.values import Call, Foreign, Value, sources_of, unknown

_TOKENS = re.compile(r"input_ids|token_ids|\btokens\b")
_LENGTH = re.compile(r"(block|chunk)_size|(seq|max|context)_?len", re.I)
_INFERENCE = re.compile(r"(generate|predict|infer|inference|chat)(_(text|response|answer))?")
_CUT_ONLY = ("from_pretrained", "model_max_length", "[:]")
_TARGETS = re.compile(r"label|target|summary|answer|output", re.I)


def read_length(found: Findings, code: Interpreter, run: Run) -> None:
    """Of a script with a Trainer."""
    calls = [call for call in _without_demos(code) if call.time < run.call.time]
    calls = [call for call in calls if call.is_late == run.call.is_late and not is_trainer(call)]
    cuts, pads = _cuts(found, calls), _paddings(found, calls)
    limits = {call: cap for call in calls if (cap := _tokenizer_limit(call))}
    if found.facts.get("task", "seq2seq") == "seq2seq":
        targets = {call: cap for call, cap in cuts.items() if _is_of_targets(call)}
        of_labels = {c: n for c, n in pads.items() if _is_of_targets(c) or "Seq2Seq" in c.name}
        _take(found, "max_target_length", targets, of_labels)
        cuts = {call: cap for call, cap in cuts.items() if call not in targets or _has_both(call)}
    if not cuts and any(_truncates(call) for call in calls):
        cuts = dict(list(limits.items())[-1:])
    elif cuts:
        for call in filter(_truncates, calls):
            if not is_given(call.arguments.get("max_length")):
                found.doubt("A tokenizer's call without max_length", call.node, "adds")
    _take(found, "max_length", cuts, pads)
    _doubt_joined_texts(found, code, cuts)
    for call in calls:
        if _may_fill_rows(call, is_cut=call in cuts):
            found.imply("pad_to_max_length", True, call.node)
        if multiple := call.arguments.get("pad_to_multiple_of"):
            found.entries["pad_to_multiple_of"] = fixed(multiple)


def add_length(found: Findings, code: Interpreter) -> None:
    """Of a script with a loop of its own, if all its code agrees on one."""
    calls = _without_demos(code)
    cuts = _cuts(found, [call for call in calls if not call.is_late]) or _cuts(found, calls)
    if len({cap.content if type(cap.content) is int else None for cap in cuts.values()}) == 1:
        _take(found, "max_length", {call: cap for call, cap in cuts.items() if cap.is_scalar}, {})


def _cuts(found: Findings, calls: list[Call]) -> dict[Call, Value]:
    return {call: cap for call in calls if (cap := _cap(found, call)) and is_given(cap)}


def _doubt_joined_texts(found: Findings, code: Interpreter, cuts: dict[Call, Value]) -> None:
    """A prompt and an answer that are cut one by one may together be longer than the cap."""
    is_cut_again = any(call.name in ("[:]", "[i:i+n]") for call in cuts)
    if cuts and not is_cut_again and (node := first_join(code, cuts)):
        found.doubt("The length of the joined texts", node, "adds", ACTIVATIONS)


def _paddings(found: Findings, calls: list[Call]) -> dict[Call, Value]:
    """The lengths that calls such as a collator's fill rows up to, without cutting any."""
    lengths = {}
    for call in filter(_only_pads, calls):
        if (length := call.arguments.get("max_length")) and is_given(length):
            lengths[call] = length
        elif call.arguments.keywords["padding"].content == "max_length":
            found.doubt("Padding to the model's limit", call.node, "adds", ACTIVATIONS)
    return lengths


def _only_pads(call: Call) -> bool:
    has_padding = "padding" in call.arguments.keywords and _may_fill_rows(call, is_cut=False)
    is_of_tokens = "max_length" in call.arguments.keywords or "Collator" in call.short_name
    return has_padding and is_of_tokens and not _truncates(call)


def doubt_padding(found: Findings, code: Interpreter) -> None:
    """Of a trainer that has a setting for the length, which does not bind a collator."""
    for call in filter(_only_pads, _without_demos(code)):
        found.doubt("Padding to a length of its own", call.node, "adds", ACTIVATIONS)


def _without_demos(code: Interpreter) -> list[Call]:
    """All calls but those that tokenize a prompt to try the model on."""
    generating = [call for call in code.calls if call.short_name == "generate"]
    given = sources_of(value for call in generating for value in call.arguments.all())
    prompts = {value.content.owner for value in given if isinstance(value.content, Foreign)}
    return [call for call in code.calls if not _is_a_demo(call, call in prompts)]


def _is_a_demo(call: Call, feeds_generation: bool) -> bool:
    text = call.arguments.get("text", at=0)
    is_prompt = feeds_generation or (text is not None and isinstance(text.content, str))
    return (is_prompt and _truncates(call)) or bool(_INFERENCE.fullmatch(call.function))


def _may_fill_rows(call: Call, is_cut: bool) -> bool:
    """Whether rows may be as long as the cap, however short the samples are."""
    padding = call.arguments.get("padding", "pad_to_max_length")
    if padding and "padding" in call.arguments.keywords:
        return padding.content not in (True, False, None, "longest", "do_not_pad")
    only_cuts = _truncates(call) or call.short_name in _CUT_ONLY
    return truth(padding) is not False if padding else is_cut and not only_cuts


def _take(found: Findings, key: str, cuts: dict[Call, Value], pads: dict[Call, Value]) -> None:
    """The cap can be edited only where one expression gives it to all code that cuts or pads."""
    if not cuts:
        return
    caps, last = [*cuts.values(), *pads.values()], list(cuts)[-1]
    if not all(type(cap.content) is int for cap in caps):
        found.entries[key] = unknown(inputs=[cap for cap in caps if type(cap.content) is not int])
        return
    largest = max(caps, key=lambda cap: cap.content)
    found.entries[key] = fixed(largest)
    if len({cap.content for cap in cuts.values()}) > 1:
        found.doubt("How texts of several lengths make a sample", last.node, "either", ACTIVATIONS)
    elif len({cap.origin.node for cap in caps}) == 1 and not any(
        call.name == "[:]" for call in cuts
    ):
        found.entries[key] = largest.origin
        found.repeats += caps


def _cap(found: Findings, call: Call) -> Value | None:
    if isinstance(call.node, ast.Subscript) and call.name == "[:]":
        cap = call.arguments.positional[0]
        is_length = type(cap.content) is int and cap.content > 1
        is_named = isinstance(cap.node, ast.Name | ast.Attribute)  # a bare number only takes a peek
        is_of_tokens = _TOKENS.search(found.source.of(call.node.value))
        return cap if is_length and is_named and is_of_tokens else None
    if call.name == "[i:i+n]":
        size = call.arguments.positional[0]
        return size if size.node and _LENGTH.search(found.source.of(size.node)) else None
    if re.search(r"Dataset$|dataloader", call.short_name):
        return call.arguments.get(*filter(_LENGTH.search, call.arguments.keywords))
    given = call.arguments.get("max_length")
    return given if given and _truncates(call) else None


def _truncates(call: Call) -> bool:
    """A tokenizer that is given max_length and no padding truncates without being told to."""
    given = call.arguments.keywords
    if "truncation" in given:
        return truth(given["truncation"]) is not False
    is_tokenizer = call.owner and "Tokenizer" in call.owner.name and call.name in ("", "encode")
    return bool(is_tokenizer) and "max_length" in given and "padding" not in given


def _tokenizer_limit(call: Call) -> Value | None:
    if call.is_assignment:
        return call.arguments.positional[0] if call.short_name == "model_max_length" else None
    return call.arguments.get("model_max_length")


def _has_both(call: Call) -> bool:
    """In `tokenizer(inputs, text_target=targets, max_length=N)` the cap holds for each."""
    return "text_target" in call.arguments.keywords and is_given(call.arguments.get("text", at=0))


def _is_of_targets(call: Call) -> bool:
    return "text_target" in call.arguments.keywords or bool(_TARGETS.search(call.variable))
