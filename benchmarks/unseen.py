"""The default recipe beside two baselines, on kinds of data that it was not tuned on."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import csan_dist
from benchmarks import harness, quality
from csan_dist.api.digits import digits_dataset
from data_loaders.common.storage import Location

METHODS = ("csan", "dscmr", "sm")


def _altered(data: Path) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    corel, pascal = (dict(np.load(data / name / "features.npz")) for name in ("corel5k", "pascal"))
    rng, training = np.random.default_rng(0), np.flatnonzero(corel["split"] == "train")

    rank = np.unique(corel["label"], return_inverse=True)[1][training]
    chance = 1 / (1 + rank)
    chance[np.unique(rank, return_index=True)[1]] = 1e9  # Each class keeps a row.
    kept = np.union1d(
        rng.choice(training, 400, False, chance / chance.sum()), np.flatnonzero(corel["split"] != "train")
    )
    yield "Corel5k, 400 training pairs, Zipf-skewed classes", {key: values[kept] for key, values in corel.items()}

    by_frequency = np.argsort(-corel["text"][training].sum(axis=0, dtype=np.int64), kind="stable")
    tags = {"label": corel["text"][:, by_frequency[:20]], "text": corel["text"][:, by_frequency[20:]]}
    yield "Corel5k, multi-label: its 20 commonest tags are the classes", corel | tags

    units = {m: pascal[m].astype(np.float32) * 10 ** rng.uniform(-3, 3, pascal[m].shape[1]) for m in ("image", "text")}
    yield "Pascal, each column times 0.001 to 1,000", pascal | units


def main(data: Path, scratch: Path) -> None:
    sets = {"Digits, top against bottom half": Path(digits_dataset(Location.of(scratch / "digits")).path)}
    sources = {"BDGP, first two views": data / "formats" / "BDGP.mat"}
    for number, (title, arrays) in enumerate(_altered(data)):
        sources[title] = scratch / f"altered-{number}.npz"
        np.savez(sources[title], allow_pickle=False, **arrays)
    for title, source in sources.items():
        if source.exists():
            sets[title] = Path(csan_dist.import_dataset(source, scratch / source.stem).dataset)
    rows = (
        [title, *(f"{quality.run(path, method=method).test:.3f}" for method in METHODS)] for title, path in sets.items()
    )
    harness.print_table("Test MAP of default recipes on other data", ["Data", *METHODS], rows)
