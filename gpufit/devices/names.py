"""Match the many spellings of a GPU's name to a profile."""

from __future__ import annotations

import difflib
import re

from gpufit.core.errors import GpufitError
from gpufit.devices.profiles import Profile, known_profiles

_SIZE = re.compile(r"(?<![a-z0-9])(\d{1,4}) ?gi?b?(?![a-z0-9])")
# Words that tell no two memory sizes or capabilities apart.
_FILLER = re.compile(r"nvidia|geforce|tesla|[rg]tx|gpu|generation|pcie|sxm\d?|hbm\de?")
_OTHER_WAYS = "`gpufit gpus --profiles` lists them all; --target-vram works for any GPU."


def slugify(name: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", name.lower()))[:60].rstrip("_") or "gpu"


def short_name(nvml_name: str) -> str:
    """The name as people say it: "RTX 4050 Laptop" for "NVIDIA GeForce RTX 4050 Laptop GPU"."""
    return re.sub(r"^(NVIDIA )?(GeForce |Tesla )?|(?<=Laptop) GPU$", "", nvml_name)


def find_profile(query: str) -> tuple[Profile, list[Profile]]:
    """The profile that a user means, and those of other sizes that the name also covers."""
    profiles = known_profiles()
    words = _model_words(query)
    sized = [profile for profile in profiles if _has_size(profile, query)]
    plain = [profile for profile in sized if _model_words(profile.name) == words]
    laptops = [profile for profile in sized if _model_words(profile.name) == words | {"laptop"}]
    if not plain and not laptops:
        raise _no_match(query, profiles)

    def rank(profile: Profile) -> tuple[bool, int, bool]:
        by_own_name = _bare(profile.name) == _bare(query)
        return not by_own_name, profile.total_mib, _other_bus(profile, query)

    chosen = min(plain or laptops, key=rank)
    covered = plain if query == chosen.name else dict.fromkeys(plain + laptops)
    return chosen, [profile for profile in covered if profile.total_mib != chosen.total_mib]


def profile_of(nvml_name: str, total_mib: int) -> Profile | None:
    """The profile of a live GPU. Its name alone does not fix its size."""
    words = _model_words(nvml_name)
    alike = [
        profile
        for profile in known_profiles()
        # Turning ECC on takes a sixteenth of the total.
        if _model_words(profile.name) == words and abs(profile.total_mib / total_mib - 1) < 0.1
    ]
    return min(alike, key=lambda profile: _other_bus(profile, nvml_name), default=None)


def _model_words(name: str) -> set[str]:
    text = _FILLER.sub(" ", _SIZE.sub(" ", name.lower()))
    text = re.sub(r"mobile|notebook", "laptop", text)
    text = re.sub(r"(?<=\d)(?=ti|super|laptop|ada)", " ", text)
    return set(re.findall(r"[a-z0-9]+", text))


def _bare(name: str) -> str:
    return slugify(_FILLER.sub(" ", name.lower()))


def _has_size(profile: Profile, query: str) -> bool:
    size = _SIZE.search(query.lower())
    # A card reports a little less than it is sold as: 15,360 MiB for a 16 GB T4.
    return not size or 0.93 * int(size[1]) <= profile.total_mib / 1024 <= int(size[1])


def _other_bus(profile: Profile, name: str) -> bool:
    return ("pcie" in profile.name) != ("pcie" in name.lower())


def _no_match(query: str, profiles: list[Profile]) -> GpufitError:
    if "," in query:
        return GpufitError(f'--gpu "{query}" names several GPUs', "Repeat --gpu for each.")
    words = _model_words(query)
    partial = [p.name for p in profiles if words and words <= _model_words(p.name)]
    if len(partial) > 1 and not _SIZE.search(query.lower()):
        return GpufitError(
            f'--gpu "{query}" is ambiguous: it could be {", ".join(partial)}', "Give one of these."
        )
    names = {_bare(profile.name): profile.name for profile in profiles}
    near = partial or [names[key] for key in difflib.get_close_matches(_bare(query), names)]
    hint = f"The nearest names are {', '.join(near)}. {_OTHER_WAYS}" if near else _OTHER_WAYS
    return GpufitError(f'--gpu "{query}" is not a known GPU', hint)
