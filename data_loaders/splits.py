"""Seeded, stratified cuts for data that comes without a validation or test split."""

import numpy as np

from data_loaders.errors import UserError
from data_loaders.labels import Labels
from data_loaders.pairs import Where

SPLITS = ("train", "val", "test")
HELD_OUT_SHARE = 0.1


def complete_splits(
    splits: np.ndarray | None, labels: Labels, seed: int, val_from_test: int = 0
) -> tuple[np.ndarray, list[str]]:
    """Each row's split, and a note on each cut that was made. Test rows move only if `val_from_test` asks."""
    if seed < 0:
        raise UserError(f"The seed must not be negative, and is {seed}.")
    given = set() if splits is None else set(splits.tolist()) - {""}
    splits = splits.astype("<U5") if splits is not None and given else np.full(len(labels), "train")
    notes = []
    if val_from_test:
        splits[_head_of_test(splits, val_from_test)] = "val"
        notes.append(f"The first {val_from_test:,} test rows are the validation split, and no longer test rows.")

    rng = np.random.default_rng(seed)
    count = round(HELD_OUT_SHARE * ((splits == "train") & labels.labelled).sum())
    for name, spoken in (("test", "test"), ("val", "validation")):
        if count and not (splits == name).any():
            cut = _stratified_cut(splits == "train", labels, count, rng)
            if not len(cut):
                raise UserError(f"No class has a row to spare for the {spoken} split. Are the labels really classes?")
            splits[cut] = name
            notes.append(
                f"The data has no {spoken} split: cut {len(cut):,} training rows, stratified, with seed {seed}."
            )
    if notes and not given:
        notes = [f"No splits were given: cut a stratified 80/10/10 with seed {seed}."]
    return splits, notes


def refuse_unseen_classes(splits: np.ndarray, labels: Labels, where: Where) -> None:
    """A class that training never sees is most often a typing slip, or labels counted from 0 here and 1 there."""
    training = labels[splits == "train"]
    unseen = np.flatnonzero((labels.counts() > 0) & (training.counts() == 0))
    if len(training) and len(unseen):
        row = int((labels.codes == unseen[0]).any(axis=1).argmax())
        more = f" (nor are {len(unseen) - 1} more)" if len(unseen) > 1 else ""
        raise UserError(
            f"{where(row)}: the class {labels.classes[unseen[0]]!r} is in the {splits[row]} split "
            f"and not in train{more}.\nCorrect the label, or pass --allow-unseen-classes if that is meant."
        )


def _head_of_test(splits: np.ndarray, count: int) -> np.ndarray:
    if (splits == "val").any():
        raise UserError("The data has a validation split already: leave out --val-from-test.")
    test = np.flatnonzero(splits == "test")
    if not 0 < count < len(test):
        raise UserError(f"--val-from-test is {count:,}, and must leave some of the {len(test):,} test rows.")
    return test[:count]


def _stratified_cut(candidates: np.ndarray, labels: Labels, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` labelled rows, with each class in proportion, leaving at least one row of every class behind."""
    rows = rng.permutation(np.flatnonzero(candidates & labels.labelled))
    codes = labels.codes[rows]
    _, first_of_class = np.unique(codes, return_index=True)
    is_kept = np.zeros(len(rows), dtype=bool)
    is_kept[first_of_class // codes.shape[1]] = True

    # A multi-label row counts under its rarest class. Padding (-1) picks the infinite count appended last.
    sizes = np.append(labels[rows].counts(), np.inf)
    strata = codes[np.arange(len(rows)), sizes[codes].argmin(axis=1)]
    order = np.lexsort((is_kept, strata))
    _, starts, lengths = np.unique(strata[order], return_index=True, return_counts=True)
    # Spread each class's rows evenly over 0..1: the lowest `count` are then a proportional sample.
    quantile = (np.arange(len(rows)) - np.repeat(starts, lengths) + 0.5) / np.repeat(lengths, lengths)
    ranked = order[np.lexsort((order, quantile))]
    return rows[ranked[~is_kept[ranked]][:count]]
