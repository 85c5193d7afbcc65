"""Compose a tree of Hydra configs as Hydra 1.3 does, without importing Hydra or running code."""

from gpufit.documents.hydra.app import App
from gpufit.documents.hydra.composed import Composed, parse
from gpufit.documents.hydra.composition import Composition
from gpufit.documents.hydra.grammar import spell_override_value
from gpufit.documents.hydra.script import find_app

__all__ = ["App", "Composed", "Composition", "find_app", "parse", "spell_override_value"]
