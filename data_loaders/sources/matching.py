"""Finds which layout a catalog's arrays are in."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from data_loaders.common.errors import UserError
from data_loaders.datasets.items import MODALITIES
from data_loaders.sources.arrays import Array
from data_loaders.sources.catalog import READERS, Catalog, listing
from data_loaders.sources.layouts import LAYOUTS, PLAIN, REQUIRED_ROLES, ArrayRole, Layout
from data_loaders.sources.names import RETRIEVAL_SPELLINGS, SPLIT_SPELLINGS, is_id_name, is_unnamed, split_in_name
from data_loaders.sources.shards import Sharded
from data_loaders.sources.table_cells import column_name

Named = Mapping[ArrayRole, Sequence[Array]]
"""The arrays that the user chose. An empty list says that there is none for the role."""

HOW_TO_NAME = "Name the arrays with --image, --text and --labels, each as FILE:KEY."
_SPLITS_OF_PARTS = {1: [""], 2: ["train", "test"], 3: ["train", "val", "test"], 4: ["train", "val", "test", "database"]}
_COLUMN_OF_ROLE: dict[ArrayRole, str] = {
    "labels": "label",
    "text_labels": "label",
    "text_row": "text_row",
    "ids": "id",
    "split": "split",
    "classes": "classes",
}


@dataclass
class Match:
    """How well a catalog's arrays fit one layout."""

    layout: Layout
    """The layout that was tried."""
    arrays: dict[ArrayRole, list[Array]] = field(default_factory=dict)
    """Per role, one array for all rows, or one for each of `part_splits`."""
    splits: list[str] = field(default_factory=list)
    """The splits for which the layout's own names found arrays."""
    missing: list[tuple[ArrayRole, list[str]]] = field(default_factory=list)
    """Each array that the layout needs and did not find: its role, and the names that it could have."""
    rivals: list[Array] = field(default_factory=list)
    """Arrays that answer to one name equally well."""
    chosen: set[ArrayRole] = field(default_factory=set)
    """The roles for which the user named arrays, or said that there are none."""
    spare: list[Array] = field(default_factory=list)
    """The named arrays and columns that have no role. Only `find_layout` fills this and the next two."""
    named_files: list[Path] = field(default_factory=list)
    """The files that the user named one by one, and so expects to be used."""
    found_files: list[Path] = field(default_factory=list)
    """All files and folders among the sources, whether or not they could be read."""

    @property
    def used(self) -> set[Array]:
        """The arrays that have a role."""
        return {array for arrays in self.arrays.values() for array in arrays}

    @property
    def is_complete(self) -> bool:
        """Whether each array that the layout needs was found exactly once."""
        return not self.missing and not self.rivals

    def columns(self, role: ArrayRole) -> list[Array]:
        """Take a role's arrays as columns.

        Args:
            role: Any role but "image" and "text".

        Returns:
            Its arrays, with a whole text file narrowed to the column that plays the role.
        """
        found = (array.column(_COLUMN_OF_ROLE[role]) for array in self.arrays.get(role, []))
        return [column for column in found if column is not None]

    def part_splits(self) -> list[str]:
        """Tell which split each feature array holds.

        Returns:
            A split for each array of images, or one empty string if a single array holds all rows.
        """
        images = self.arrays["image"]
        if len(images) != len(self.arrays["text"]) or len(images) not in _SPLITS_OF_PARTS:
            raise UserError(
                "Give --image and --text equally often: once; for train and test; for train, val and test; "
                "or for those and a database."
            )
        if len(self.splits) == len(images):
            return self.splits
        named = [split_in_name(array.key)[0] or split_in_name(array.path.stem)[0] for array in images]
        return ["train", "test", "database"] if named[1:] == ["test", "database"] else _SPLITS_OF_PARTS[len(images)]


def find_layout(catalog: Catalog, named: Named) -> Match:
    """Find the one layout that the arrays are in, or refuse them with a list of what was found.

    Args:
        catalog: The user's files.
        named: The arrays that the user chose, which take the place of a layout's own.

    Returns:
        The match that uses the most arrays. It is complete, except that it may have no labels.
    """
    layouts = [PLAIN] if all(role in named for role in REQUIRED_ROLES) else LAYOUTS
    _add_lists_beside(catalog, [_match(layout, catalog.arrays, named) for layout in layouts])
    matches = [_match(layout, catalog.arrays, named) for layout in layouts]
    complete = [match for match in matches if match.is_complete]
    best = max(complete or matches, key=lambda match: (len(match.used), -len(match.missing)))
    if other := next((match for match in complete if match.arrays["image"][0] not in best.used), None):
        first, second = (f"{match.arrays['image'][0].path} ({match.layout.name})" for match in (best, other))
        raise UserError(f"Found two sets of features: {first} and {second}. Name the files of one.")
    only_lacks_labels = {role for role, _ in best.missing} == {"labels"} and "labels" not in best.arrays
    if not best.is_complete and (best.rivals or not only_lacks_labels):
        raise _refusal(best, catalog)
    best.spare, best.named_files = _spare_arrays(best, catalog), catalog.named_files
    best.found_files = [*dict.fromkeys(array.path for array in catalog.arrays), *catalog.unread]
    if only_lacks_labels and (_has_unread_file(best, catalog) or any(_could_be_labels(a, best) for a in best.spare)):
        raise _refusal(best, catalog)
    return best


def _has_unread_file(match: Match, catalog: Catalog) -> bool:
    """Whether some file has no role and no named arrays either, as a list of labels under an unknown name would."""
    return bool({array.path for array in catalog.arrays} - {array.path for array in [*match.used, *match.spare]})


def _could_be_labels(array: Array, match: Match) -> bool:
    """Whether it is a matrix, or a column whose values repeat as classes do. Captions and prices are neither."""
    # Shards' metadata has sizes and statuses that repeat, and an image's id repeats for each of its texts.
    is_of_texts = array.path in {text.path for text in match.arrays["text"]} - {i.path for i in match.arrays["image"]}
    if isinstance(array, Sharded) or is_of_texts or is_id_name(array.key):
        return False
    values = None if array.length is None else array.scalars()
    return values is None or 2 * len(set(values.to_pylist())) <= len(values)


def _spare_arrays(match: Match, catalog: Catalog) -> list[Array]:
    features = [array.features() for role in MODALITIES for array in match.arrays[role] if not array.is_lone_array]
    taken = [*features, *(column for role in _COLUMN_OF_ROLE for column in match.columns(role))]
    # What a whole file holds beside the part in use is known only once it is read for its role.
    reread = {array.path for array in match.used if not array.is_lone_array}
    found = [array for array in catalog.arrays if array.path not in reread]
    found += [other for array in [*match.used, *taken] if array.is_lone_array for other in array.siblings()]
    seen = {array.identity for array in [*match.used, *taken]}
    arrays = {array.identity: array for array in found if array.key and not is_unnamed(array.key)}
    return [array for identity, array in arrays.items() if identity not in seen]


def _match(layout: Layout, arrays: Sequence[Array], named: Named) -> Match:
    match = Match(layout, {role: list(chosen) for role, chosen in named.items() if chosen}, chosen=set(named))
    aliases = {array: _aliases(array) for array in arrays}

    vectors = {array for array in arrays if array.holds_vectors}

    def candidates(role: ArrayRole, names: list[str]) -> list[Array]:
        # Arrays in the files that are in use already are preferred to arrays in other files.
        near = {array.path for array in match.used}
        pools = [[array for array in arrays if array.path in near], arrays]
        if role in MODALITIES:
            # A column of paths or captions may well be called `image` or `text`, beside the vectors.
            pools = [[array for array in pool if array in vectors] for pool in pools] + pools
        elif role == "ids":
            images = {array.path for array in match.arrays.get("image", [])}
            # The ids in the images' own file, or in a file of nothing else, are those in the images' order.
            pools = [[a for a in arrays if a.path in images], [a for a in arrays if not a.key], *pools]
        for pool in pools:
            for name in map(_normal, names):
                if found := [array for array in pool if any(fnmatchcase(alias, name) for alias in aliases[array])]:
                    return _likeliest(found)
        return []

    splits = [
        split
        for split, words in layout.split_words.items()
        if split not in layout.optional_splits
        or any(candidates(role, _spell(layout.arrays[role], words)) for role in ("image", "text"))
    ]
    for role, pattern in layout.arrays.items():
        if role in named:
            continue
        wanted = (
            [_spell(pattern, layout.split_words[split]) for split in splits] if "{" in pattern else [pattern.split()]
        )
        found = [candidates(role, names) for names in wanted]
        if any(found):
            match.arrays[role] = [some[0] for some in found if some]
            match.splits = splits if "{" in pattern else match.splits
        if any(found) or role in REQUIRED_ROLES:
            match.missing += [(role, names) for names, some in zip(wanted, found, strict=True) if not some]
        # Several files may each carry ids, by which they are joined.
        if role != "ids" or len(found) > 1:
            match.rivals = match.rivals or next((some for some in found if len(some) > 1), [])
    return match


def _likeliest(found: list[Array]) -> list[Array]:
    """Prefer a column to the whole of its file."""
    return [array for array in found if array.key or not any(o.key and o.path == array.path for o in found)]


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
    words = [word for word in re.split(r"[_.]", stem) if word in SPLIT_SPELLINGS]
    words = [word for word in words if word not in RETRIEVAL_SPELLINGS] or words
    return [key, *(f"{word}_{key}" for word in words)]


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
    return UserError(f"{problem} {HOW_TO_NAME}\nFound: {listing(catalog.arrays)}")


def _as_stored(names: Sequence[str], match: Match) -> str:
    """As a file's name, where the arrays that were found have a file each."""
    files = [array.path for array in match.used if array.key in ("", array.path.stem)]
    return names[0] + (min(files).suffix if len(files) == len(match.used) else "")
