"""Prints the tables of docs/benchmarks.md. Run it on an otherwise idle machine."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import csan_dist
from benchmarks import (
    closed_forms,
    clustering,
    commands,
    data_import,
    epochs,
    evaluation,
    extraction,
    goals,
    interfaces,
    quality,
    raw_reading,
    search,
    step,
    tuning,
    unseen,
)


def imported(data: Path, scratch: Path) -> dict[str, list[Path]]:
    """Each real set as datasets, one for each of its folds."""
    sets: dict[str, list[Path]] = {}
    for name in quality.TARGETS:
        source = data / name.lower()
        folds = [f"{source}/folds.csv:fold{n}" for n in range(5)] if (source / "folds.csv").exists() else [None]
        sets[name] = [scratch / f"{name.lower()}-{n}" for n in range(len(folds))]
        for out, splits in zip(sets[name], folds, strict=True):
            csan_dist.import_dataset([source / "features.npz"], out, splits=splits)
    return sets


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--data", type=Path, help="holds wikipedia/, pascal/ and corel5k/, each with a features.npz")
    parser.add_argument("--extracted-pascal", type=Path, help="the dataset that `csan extract` made of Pascal")
    parser.add_argument("--only", help="table names with commas, such as step,quality")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        tables: dict[str, Callable[[], None]] = {
            "step": step.main,
            "evaluation": evaluation.main,
            "epochs": lambda: epochs.main(scratch),
            "import": lambda: data_import.main(scratch),
            "raw-reading": lambda: raw_reading.main(scratch),
            "interfaces": lambda: interfaces.main(scratch),
        }
        if arguments.data:
            sets = imported(arguments.data, scratch)
            tables["quality"] = lambda: quality.main(sets)
            tables["goals"] = lambda: goals.main(arguments.data, scratch, arguments.extracted_pascal)
            tables["unseen"] = lambda: unseen.main(arguments.data, scratch)
            tables["commands"] = lambda: commands.main(sets["Wikipedia"][0], scratch)
            tables["extraction"] = lambda: extraction.main(arguments.data / "pascal/captions.csv", scratch)
            tables["search"] = lambda: search.main(sets["Corel5k"][0], sets["Pascal"][0], scratch)
            tables["tuning"] = lambda: tuning.main(sets["Wikipedia"][0], sets["Corel5k"][0], scratch)
            tables["campaigns"] = lambda: tuning.from_the_default(sets, scratch)
            tables["closed-forms"] = lambda: closed_forms.main(scratch, sets["Corel5k"][0])
            tables["few-labels"] = lambda: closed_forms.few_labels(sets["Pascal"], scratch)
            corel5k, pascal = sets["Corel5k"][0], sets["Pascal"][0]
            tables["clustering"] = lambda: clustering.quality(arguments.data, corel5k, pascal, scratch)
            tables["clustering-speed"] = lambda: clustering.speed(arguments.data, corel5k, scratch)
        chosen = arguments.only.split(",") if arguments.only else list(tables)
        if missing := set(chosen) - set(tables):
            parser.error(f"no table {min(missing)}; with these arguments there are: {', '.join(tables)}")
        for name in chosen:
            tables[name]()


if __name__ == "__main__":
    main()
