"""What the folders above some images mean: splits, classes, or nothing."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from data_loaders.common.errors import UserError
from data_loaders.sources.names import RETRIEVAL_SPELLINGS, SPLIT_SPELLINGS

_EVALUATION = ("eval", "evaluation", "holdout", "heldout")
_SPLIT_WORDS = {*SPLIT_SPELLINGS, *_EVALUATION}
# Shards (`00003`, `part-3`), a camera's folders (`100APPLE`), years and dates only say where files were put.
_STORAGE_NAME = re.compile(
    r"0\d{2,}|\d{5,}|(shard|part|batch|chunk|fold|images?|imgs?|data)?[-_ =]\d+|(shard|part|batch|chunk|fold)\d+"
    r"|\d{3}(?-i:[A-Z_][A-Z_\d]{4})|(19|20)\d\d([-_.]?\d\d){0,2}",
    re.IGNORECASE,
)
# Enough of a level's names for the user to recognise it.
_NAMES_SHOWN = 5


@dataclass
class FolderMeaning:
    """What each image's folders say about it."""

    levels: dict[str, list[str]]
    """Each image's folder at each level, under the names `folder1`, `folder2` and so on from the top."""
    splits: list[str] | None = None
    """Each image's split, if a level gives splits."""
    classes: list[str] | None = None
    """Each image's class, if a level gives classes."""
    notes: list[str] = field(default_factory=list)
    """Which levels were taken for what."""


def read_folder_names(paths: Sequence[str], *, finds_classes: bool) -> FolderMeaning:
    """A level of folders all named as splits gives the splits, and the first other level that varies the classes.

    Args:
        paths: Each image's path below the source.
        finds_classes: False if the classes are known from elsewhere, or not wanted.

    Returns:
        What the folders mean.
    """
    folders = [path.split("/")[:-1] for path in paths]
    depths = range(max(map(len, folders)))
    meaning = FolderMeaning(
        {f"folder{d + 1}": [parts[d] if d < len(parts) else "" for parts in folders] for d in depths}
    )
    for depth, (level, names) in enumerate(meaning.levels.items()):
        distinct = set(names)
        named = distinct - {""}
        shown = ", ".join(sorted(named)[:_NAMES_SHOWN]) + (", ..." if len(named) > _NAMES_SHOWN else "")
        if meaning.splits is None and (split_of := splits_named(named)) and (named == distinct or len(named) > 1):
            meaning.splits = [split_of.get(name, "train") for name in names]
            taken = ", ".join(
                f"{name or 'what lies beside them'} as {split_of.get(name, 'train')}" for name in sorted(distinct)
            )
            meaning.notes.append(f"The folders give the splits: {taken}.")
        elif len(distinct) == 1 or not finds_classes:
            continue
        elif all(map(_STORAGE_NAME.fullmatch, named)) or meaning.classes:
            meaning.notes.append(
                f"The folders {shown} are not taken for classes. If they are, pass --label-column {level}."
            )
        else:
            like_splits = [name for name in named if name.lower() in _SPLIT_WORDS]
            has_folders_below = len({tuple(parts[depth + 1 :]) for parts in folders}) > 1
            has_splits_below = any(splits_named(set(below)) for below in list(meaning.levels.values())[depth + 1 :])
            if meaning.splits is None and not has_splits_below and len(like_splits) + has_folders_below > 1:
                raise UserError(
                    f"The folders {shown} could be splits or classes. Rename them to train, val and test, or name the "
                    f"level of the classes, as in --label-column {level}, or pass --label-column none."
                )
            meaning.classes = names
            meaning.notes.append(f"The folders {shown} are the classes. If they are not, pass --label-column none.")
    return meaning


def splits_named(names: Collection[str]) -> dict[str, str]:
    """Read names such as `train2017` and `val2017`, or `seg_train` and `seg_test`.

    Args:
        names: Those of some folders or files.

    Returns:
        The split of each. It is empty unless each has one word for a split, and they are otherwise alike.
    """
    word_of, rests = {}, set()
    for name in names:
        words = re.findall(r"[^\W\d_]+", name.lower())
        found = [word for word in words if word in _SPLIT_WORDS]
        if len(found) != 1:
            return {}
        word_of[name] = found[0]
        rests.add(tuple(word for word in words if word != found[0]))
    used = set(word_of.values())
    # A lone folder called `gallery` or `steam_train` is just where the images are kept.
    if len(rests) != 1 or (len(used) == 1 and (used <= {*RETRIEVAL_SPELLINGS, *_EVALUATION} or rests != {()})):
        return {}
    has_test = any(SPLIT_SPELLINGS.get(word) == "test" for word in used)
    return {name: SPLIT_SPELLINGS.get(word, "val" if has_test else "test") for name, word in word_of.items()}
