"""The length at which a script cuts its samples, where the Trainer has no argument for it."""

from __future__ import annotations

import ast
import re

from gpufit.core.doubts import ACTIVATIONS
from gpufit.documents.python.findings import Findings, fixed, is_given
from gpufit.documents.python.interpreter import Interpreter
from gpufit.documents.python.operators import truth
from gpufit.documents.python.trainer.runs import Run, is_trainer
from gpufit.documents.python.values import Call, Value, unknown

_TOKENS = re.compile(r"input_ids|token_ids|\btokens\b")
_LENGTH = re.compile(r"(block|chunk)_size|(seq|max|context)_?len", re.I)
_INFERENCE = re.compile(r"(generate|predict|infer|inference|chat)(_(text|response|answer))?")
_CUT_ONLY = ("from_pretrained", "model_max_length", "[:]")
_TARGETS = re.compile(r"label|target|summary|answer|output", re.I)


def read_length(found: Findings, code: Interpreter, run: Run) -> None:
    calls = [call for call in code.calls if call.time < run.call.time and not is_trainer(call)]
    calls = [call for call in calls if call.is_late == run.call.is_late and not _is_a_demo(call)]
    cuts = {call: cap for call in calls if (cap := _cap(found, call)) and is_given(cap)}
    limits = {call: cap for call in calls if (cap := _tokenizer_limit(call))}
    if found.facts.get("task", "seq2seq") == "seq2seq":
        targets = {call: cuts.pop(call) for call in list(cuts) if _is_of_targets(call)}
        _take(found, "max_target_length", targets)
    if not cuts and any(_truncates(call) for call in calls):
        cuts = dict(list(limits.items())[-1:])
    elif cuts:
        for call in filter(_truncates, calls):
            if not is_given(call.arguments.get("max_length")):
                found.doubt("A tokenizer's call without max_length", call.node, "adds")
    _take(found, "max_length", cuts)
    for call in calls:
        if _may_fill_rows(call, is_cut=call in cuts):
            found.imply("pad_to_max_length", True, call.node)
        if multiple := call.arguments.get("pad_to_multiple_of"):
            found.entries["pad_to_multiple_of"] = fixed(multiple)


def _is_a_demo(call: Call) -> bool:
    """Whether it tokenizes one prompt to try the model on, and not the training data."""
    text = call.arguments.get("text", at=0)
    is_one_text = _truncates(call) and text is not None and isinstance(text.content, str)
    return is_one_text or bool(_INFERENCE.fullmatch(call.function))


def _may_fill_rows(call: Call, is_cut: bool) -> bool:
    """Whether rows may be as long as the cap, however short the samples are."""
    padding = call.arguments.get("padding", "pad_to_max_length")
    if padding and "padding" in call.arguments.keywords:
        return padding.content not in (True, False, None, "longest", "do_not_pad")
    only_cuts = _truncates(call) or call.short_name in _CUT_ONLY
    return truth(padding) is not False if padding else is_cut and not only_cuts


def _take(found: Findings, key: str, cuts: dict[Call, Value]) -> None:
    """The cap can be edited only where one expression gives it to all the code that cuts."""
    if not cuts:
        return
    caps, last = list(cuts.values()), list(cuts)[-1]
    if not all(type(cap.content) is int for cap in caps):
        found.entries[key] = unknown(inputs=[cap for cap in caps if type(cap.content) is not int])
        return
    largest = max(caps, key=lambda cap: cap.content)
    found.entries[key] = fixed(largest)
    if any(cap.content != largest.content for cap in caps):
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
    if call.short_name.endswith("Dataset"):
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


def _is_of_targets(call: Call) -> bool:
    return "text_target" in call.arguments.keywords or bool(_TARGETS.search(call.variable))
