"""Trees of Hydra configs for tests, and what Hydra itself makes of them."""

import random
import warnings
from pathlib import Path

import hydra
import yaml
from omegaconf import OmegaConf

# Laid out like lightning-hydra-template: `_self_` first, and the experiment last.
TEMPLATE = {
    "train.yaml": """\
# @package _global_
defaults:
  - _self_  # first
  - data: poems
  - trainer: gpu
  - logger: wandb
  - experiment: null
  - optional local: default
seed: 1
""",
    "eval.yaml": "defaults: [_self_, {data: poems}, {trainer: gpu}]\n",
    "data/poems.yaml": "batch_size: 48\nmax_length: 512\nsplit: [8, 1, 1]\n",
    "data/letters.yaml": "batch_size: 32\nmax_length: 128\n",
    "trainer/default.yaml": "_target_: lightning.Trainer\nmax_epochs: 4\n",
    "trainer/gpu.yaml": "defaults: [default]\naccelerator: gpu\n",
    "logger/wandb.yaml": "wandb: {save_dir: logs, watch_layers: true}\n",
    "experiment/big.yaml": """\
# @package _global_
defaults:
  - override /data: letters
seed: 2
""",
}


def write_tree(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def by_hydra(folder, name, overrides=(), version_base="1.3"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with hydra.initialize_config_dir(str(Path(folder).absolute()), version_base=version_base):
            return OmegaConf.to_container(hydra.compose(name, list(overrides)))


def trips_hydra(composition):
    """Hydra merges into its cached copy of a global file, so a second use sees the changes."""
    files = [layer.file for layer in composition.layers]
    return any(not layer.package and files.count(layer.file) > 1 for layer in composition.layers)


class RandomTree:
    """A small tree that uses every kind of entry. Hydra refuses some of them."""

    GROUPS = ("a", "b", "c", "a/d")
    OPTIONS = ("x", "y")
    PACKAGES = ("_global_", "_here_", "_group_", "p", "p.q", "_global_.p", "_group_._name_")

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.files = {"config.yaml": self._file(None), "base.yaml": yaml.safe_dump(self._values())}
        for group in self.GROUPS:
            self.files[f"{group}/plain.yaml"] = yaml.safe_dump(self._values())
            self.files |= {f"{group}/{name}.yaml": self._file(group) for name in self.OPTIONS}

    def overrides(self):
        pick = self.random.choice
        words = [
            f"{pick(['', '', '+'])}{pick(self.GROUPS)}{pick(['', '', '@p'])}={pick(self.OPTIONS)}",
            f"{pick(['', '+', '++', '++'])}{pick(['k', 'm.k', 'a.k', 'p.l'])}={pick('12')}",
            f"++{pick(['m', 'a'])}={{k:3}}",
            f"~{pick(['a', 'k', 'm', 'a.k'])}",
        ]
        return [word for word in words if self._chance(0.2)]

    def _chance(self, share):
        return self.random.random() < share

    def _file(self, group):
        later = self.GROUPS if group is None else self.GROUPS[self.GROUPS.index(group) + 1 :]
        names = [name for name in later if self._chance(0.6 if group is None else 0.2)]
        entries = [self._entry(name, group) for name in self.random.sample(names, len(names))]
        if self._chance(0.3):
            entries.append("base" if group is None else self.random.choice(["plain", "/base@p"]))
        if self._chance(0.6):
            entries.insert(self.random.randint(0, len(entries)), "_self_")
        if later and self._chance(0.08):
            entries.append({f"override /{self.random.choice(later)}": "plain"})
        header = self.random.choice(["_global_", "_global_", "p", "_group_", "_group_._name_"])
        content = ({"defaults": entries} if entries or not group else {}) | self._values()
        text = yaml.safe_dump(content, default_flow_style=self.random.choice([False, None]))
        return f"# @package {header}\n{text}" if group and self._chance(0.3) else text

    def _entry(self, name, parent):
        path = f"/{name}" if parent else name
        if parent and name.startswith(f"{parent}/"):
            path = name.removeprefix(f"{parent}/")
        package = f"@{self.random.choice(self.PACKAGES)}" if self._chance(0.25) else ""
        if self._chance(0.15):
            return f"{path}/x{self.random.choice(['', '.yaml'])}{package}"
        if self._chance(0.1):
            return {f"optional {path}{package}": self.random.choice(["x", "absent"])}
        options = [*self.OPTIONS * 3, None, "x.yaml", ["y", "plain"]]
        return {path + package: self.random.choice(options + ["${a}"] * (name != "a"))}

    def _values(self, key=""):
        scalars = [1, 2, 3, 4, None, "???", "text", *([] if "m" in key else ["${m}"])]
        values = {name: self.random.choice(scalars) for name in "kj" if self._chance(0.7)}
        if self._chance(0.3):
            values["l"] = self.random.sample(range(9), 2)
        for name in ("m", "a", "p", "j"):
            if len(key) < 2 and self._chance(0.25):
                values[name] = self._values(key + name)
        return values
