"""Configs read from memory, for tests of dialects and plans."""

import json
from pathlib import Path

from gpufit.api.opening import checked
from gpufit.config.hints import Hints
from gpufit.config.source import Source
from gpufit.config.step import Notes
from gpufit.dialects import read_config
from gpufit.documents import dotted, parse_document
from gpufit.models.card import ModelCard
from tests.model_configs import MODELS

AMPERE, TURING = (8, 6), (7, 5)


def read(content, model=None, keys=None, dialect=None, **values):
    """`content` is YAML text or a dict; `model` is one of MODELS."""
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    document = parse_document(text.encode(), Path("train.yaml"))
    card = ModelCard(model, MODELS[model]) if model else None
    return checked(
        read_config(Source(document, Hints.parse(values, keys or {}, dialect), card=card))
    )


def describe(config, capability=AMPERE):
    notes = Notes()
    return config.describe(notes, capability), notes


def edits(*steps):
    return {dotted(key): value for step in steps for key, value in step.edits.items()}
