"""What a trace leaves out of a file whose layout is up to the user."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from gpufit.config.config import Config
from gpufit.config.references import leaves
from gpufit.core.doubts import Notes
from gpufit.dialects.common import search
from gpufit.dialects.dialect import Setup
from gpufit.dialects.options.table import Options, Unmodelled
from gpufit.dialects.options.unread import note_unread, words_in
from gpufit.documents import KeyPath, dotted

# Words of a key's name, and the settings or the keys of a config.json that it may only repeat.
_DIMENSIONS = {
    "layer layers nlayers depth": "layers num_hidden_layers n_layer num_layers",
    "hidden width embd intermediate d": "hidden_size ffn_size intermediate_size n_embd d_model",
    "heads": "num_heads num_attention_heads num_key_value_heads n_head",
    "vocab": "vocab_size",
    "length len seq maxlen seqlen": "seq_len target_len",
    "resolution pixels": "image_size",
}


def doubt_unmodelled(notes: Notes, name: str, option: Unmodelled) -> None:
    notes.doubt(f"{option.feature} ({name}) is not modelled.", option.direction, option.parts)


def doubt_placed_options(
    config: Config, notes: Notes, options: Options, place: Callable[[str], KeyPath | None]
) -> None:
    """Doubts the unmodelled options that are on, where a file may hold them under other blocks."""
    for name, option in options.unmodelled.items():
        key = place(name)
        if key and config.is_on(key) and config.get(key) not in option.unless:
            doubt_unmodelled(notes, dotted(key), option)


def note_script_keys(setup: Setup, notes: Notes, keys: Iterable[KeyPath] = ((),)) -> None:
    """Names the keys that were not read, and doubts those that suggest memory."""
    config = setup.config
    known = set(setup.keys.stated.values())
    for key, _ in leaves(config.data):
        if config.is_for_others(key):
            known.add(key)
        elif search.is_optimizer_argument(key):
            known.update(key[:end] for end in range(2, len(key) + 1))  # it may be a list
            if key[-1] == "amsgrad" and config.is_on(key):
                doubt_unmodelled(notes, dotted(key), Unmodelled("AMSGrad's third moment", "adds"))
        elif config.origin(key) in known or _costs_nothing_more(setup, key):
            known.add(key)
        elif setting := _open_dimension(setup, key):
            known.add(key)
            _doubt_dimension(config, notes, key, setting)
    partly_read = {key[:end] for key in known for end in range(len(key))}
    unread = [inner for key in keys for inner in _opened(config, key, partly_read)]
    note_unread(config, unread, notes, known)


def _open_dimension(setup: Setup, key: KeyPath) -> str | None:
    """Returns the dimension of a stand-in that an unread key may give, if --set can give it."""
    config = setup.config
    if config.hints.workload or not setup.keys.count("hidden_size") or not config.is_on(key):
        return None
    setting = search.dimension_named(key)
    return setting if setting and not setup.keys.of(setting) else None


def _doubt_dimension(config: Config, notes: Notes, key: KeyPath, setting: str) -> None:
    """Doubts the key, unless --set gives at least as much."""
    size, given = config.get(key), config.hints.facts.get(setting)
    is_number = type(size) is int
    if not given or (is_number and size > given):
        option = f"--set {setting}={size if is_number else 'N'}"
        message = f"gpufit does not read {dotted(key)}. If it is the model's, pass {option}."
        notes.doubt(message, "either")


def _opened(config: Config, key: KeyPath, blocks: set[KeyPath]) -> Iterator[KeyPath]:
    """Yields the key, or else what is in it if it is one of these blocks."""
    block = config.get(key) if key else config.data
    if isinstance(block, dict) and (not key or key in blocks):
        for name in block:
            yield from _opened(config, (*key, name), blocks)
    else:
        yield key


def _costs_nothing_more(setup: Setup, key: KeyPath) -> bool:
    """Returns whether a key is about stored data, or repeats a size that is traced anyway."""
    config, card, words = setup.config, setup.config.card, set(words_in(key[-1]))
    if words == {"amp", "impl"}:  # timm's choice between torch and Apex
        return bool(config.get(key) == "native")
    if words & {"dtype", "precision"}:
        return "matmul" in words or search.is_about_data(key)
    value = config.get(key)
    if type(value) is not int:
        return False
    if "batch" in words and words & {"test", "eval", "val", "valid", "predict"}:
        return value <= max(setup.settings.micro_batch, setup.settings.eval_batch or 0)
    return any(
        value in (setup.keys.count(name), card and card.values.get(name))
        for signs, names in _DIMENSIONS.items()
        if words.intersection(signs.split())
        for name in names.split()
    )
