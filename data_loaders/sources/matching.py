"""Finds which layout a catalog's arrays are in."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array
from data_loaders.sources.catalog import READERS, Catalog, listing
from data_loaders.sources.layouts import LAYOUTS, PLAIN, REQUIRED_ROLES, ArrayRole, Layout
from data_loaders.sources.names import SPLIT_SPELLINGS
from data_loaders.sources.tables import column_name

Named = Mapping[ArrayRole, Sequence[Array]]
"""The arrays that the user chose. An empty list says that there is none for the role."""

_HOW_TO_NAME = "Name the arrays with --image, --text and --labels, each as FILE:KEY."


@dataclass
class Match:
    layout: Layout
    arrays: dict[ArrayRole, list[Array]] = field(default_factory=dict)
    """Per role, one array for all rows, or one per split: train, val if there are three, and test."""
    missing: list[tuple[ArrayRole, list[str]]] = field(default_factory=list)
    rivals: list[Array] = field(default_factory=list)
    """Arrays that answer to one name equally well."""
    other_ids: list[Array] = field(default_factory=list)
    """The id columns of further files in use, which show whether their rows are in the same order."""

    @property
    def used(self) -> set[Array]:
        return {array for arrays in self.arrays.values() for array in arrays}

    @property
    def is_complete(self) -> bool:
        return not self.missing and not self.rivals


def find_layout(catalog: Catalog, named: Named) -> Match:
    layouts = [PLAIN] if all(role in named for role in REQUIRED_ROLES) else LAYOUTS
    _add_lists_beside(catalog, [_match(layout, catalog.arrays, named) for layout in layouts])
    matches = [_match(layout, catalog.arrays, named) for layout in layouts]
    complete = [match for match in matches if match.is_complete]
    best = max(complete or matches, key=lambda match: (len(match.used), -len(match.missing)))
    if other := next((match for match in complete if match.arrays["image"][0] not in best.used), None):
        first, second = (f"{match.arrays['image'][0].path} ({match.layout.name})" for match in (best, other))
        raise UserError(f"Found two sets of features: {first} and {second}. Name the files of one.")
    only_lacks_labels = {role for role, _ in best.missing} == {"labels"} and "labels" not in best.arrays
    if not best.is_complete and not (only_lacks_labels and best.used == set(catalog.arrays)):
        raise _refusal(best, catalog)
    used_files = {array.path.resolve() for array in best.used}
    if unused := [path for path in catalog.named_files if path.resolve() not in used_files]:
        raise UserError(f"{unused[0]} has no place in the {best.layout.name} layout. Leave it out.\n{_HOW_TO_NAME}")
    return best


def _match(layout: Layout, arrays: Sequence[Array], named: Named) -> Match:
    match = Match(layout, {role: list(chosen) for role, chosen in named.items() if chosen})
    aliases = {array: _aliases(array) for array in arrays}

    def candidates(role: ArrayRole, names: list[str]) -> list[Array]:
        # What lies in the same file as the arrays found so far goes before what lies elsewhere.
        near = {array.path for array in match.used}
        for pool in ([array for array in arrays if array.path in near], arrays):
            for name in map(_normal, names):
                if found := [array for array in pool if any(fnmatchcase(alias, name) for alias in aliases[array])]:
                    return _likeliest(role, found)
        return []

    splits = [
        split
        for split, words in layout.split_words.items()
        if split != "val" or any(candidates(role, _spell(layout.arrays[role], words)) for role in ("image", "text"))
    ]
    for role, pattern in layout.arrays.items():
        if role in named:
            continue
        wanted = (
            [_spell(pattern, layout.split_words[split]) for split in splits] if "{" in pattern else [pattern.split()]
        )
        found = [candidates(role, names) for names in wanted]
        near = {array.path for array in match.used}
        if any(found):
            match.arrays[role] = [some[0] for some in found if some]
        if any(found) or role in REQUIRED_ROLES:
            match.missing += [(role, names) for names, some in zip(wanted, found, strict=True) if not some]
        if role == "ids" and len(found) == 1 and {one.path for one in found[0]} <= near:
            match.other_ids = found[0][1:]
        else:
            match.rivals = match.rivals or next((some for some in found if len(some) > 1), [])
    return match


def _likeliest(role: ArrayRole, found: list[Array]) -> list[Array]:
    """A column goes before the whole of its file, and for features, a matrix before a column of paths or captions."""
    found = [array for array in found if array.key or not any(o.key and o.path == array.path for o in found)]
    matrices = [array for array in found if not array.key or len(array.shape) == 2]
    return matrices if matrices and role in ("image", "text") else found


def _spell(pattern: str, words: str) -> list[str]:
    return list(dict.fromkeys(name.format(split=word) for name in pattern.split() for word in words.split()))


def _normal(name: str) -> str:
    return column_name(name.replace("/", "_"))


def _aliases(array: Array) -> list[str]:
    """An array answers to its key, or else to its file's name. In `clip_train.npz`, `image` is also `train_image`."""
    stem = _normal(array.path.stem)
    if not array.key:
        return [stem]
    key = _normal(array.key)
    return [key, *(f"{word}_{key}" for word in re.split(r"[_.]", stem) if word in SPLIT_SPELLINGS)]


def _add_lists_beside(catalog: Catalog, matches: Sequence[Match]) -> None:
    """A layout's other files need not be named, if they lie beside those that are and bear the layout's names."""
    if any(match.is_complete and "classes" not in match.layout.arrays for match in matches):
        return
    most = max(len(match.used) for match in matches)
    names = {
        _normal(name)
        for match in matches
        if len(match.used) == most > 0 and match.layout.split_words
        for pattern in match.layout.arrays.values()
        for name in _spell(pattern, " ".join(match.layout.split_words.values()))
    }
    for folder in {path.parent for path in catalog.named_files} if names else ():
        for path in sorted(folder.iterdir()):
            if _normal(path.stem) in names and path.suffix.lower() in READERS:
                catalog.add(path)


def _refusal(best: Match, catalog: Catalog) -> UserError:
    if best.rivals:
        problem = f"Both {best.rivals[0]} and {best.rivals[1]} fit the {best.layout.name} layout."
    elif len(best.used) < 2 or len(best.used) < len(best.missing):
        problem = "These arrays are in no known layout."
    else:
        wanted = ", ".join(_as_stored(names, best) for _, names in best.missing)
        problem = f"This looks like the {best.layout.name} layout, but {wanted} is missing."
        if "labels" not in best.arrays:
            problem += " If the rows have no labels, pass --labels none."
    return UserError(f"{problem} {_HOW_TO_NAME}\nFound: {listing(catalog.arrays)}")


def _as_stored(names: Sequence[str], match: Match) -> str:
    """As a file's name, where the arrays that were found have a file each."""
    files = [array.path for array in match.used if array.key in ("", array.path.stem)]
    return names[0] + (min(files).suffix if len(files) == len(match.used) else "")
