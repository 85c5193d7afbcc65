"""The length at which a script cuts its samples, where the Trainer has no argument for it."""

from __future__ import annotations

import ast
import re

from gpufit.core.doubts import ACTIVATIONS
from gpufit.documents.python.findings import Findings, fixed
from gpufit.documents.python.interpreter import Interpreter
from gpufit.documents.python.operators import truth
from gpufit.documents.python.trainer.runs import Run, is_trainer
from gpufit.documents.python.values import Call, Value, unknown

_TOKENS = re.compile(r"input_ids|token_ids|\btokens\b")
_TARGETS = re.compile(r"label|target|summary|answer|output", re.I)


def read_length(found: Findings, code: Interpreter, run: Run) -> None:
    calls = [call for call in code.calls if call.time < run.call.time and not is_trainer(call)]
    calls = [call for call in calls if call.is_late == run.call.is_late]
    cuts = {call: cap for call in calls if (cap := _cap(found, call))}
    limits = {call: cap for call in calls if (cap := _tokenizer_limit(call))}
    if found.facts.get("task", "seq2seq") == "seq2seq":
        targets = {call: cuts.pop(call) for call in list(cuts) if _is_of_targets(call)}
        _take(found, "max_target_length", targets)
    if not cuts and any(_truncates(call) for call in calls):
        cuts = dict(list(limits.items())[-1:])
    _take(found, "max_length", cuts)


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
    elif len({cap.origin.node for cap in caps}) == 1 and last.name != "[:]":
        found.entries[key] = largest.origin
        found.repeats += caps


def _cap(found: Findings, call: Call) -> Value | None:
    if isinstance(call.node, ast.Subscript) and call.name == "[:]":
        cap = call.arguments.positional[0]
        is_length = type(cap.content) is int and cap.content > 1
        is_named = isinstance(cap.node, ast.Name | ast.Attribute)  # a bare number only takes a peek
        is_of_tokens = _TOKENS.search(found.source.of(call.node.value))
        return cap if is_length and is_named and is_of_tokens else None
    given = call.arguments.get("max_length")
    return given if given and given.content is not None and _truncates(call) else None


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
