"""`csan cluster-images`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

import csan_dist
from csan_dist.cli import options
from csan_dist.cli.output import AsJson, DatasetArgument, Storage, run_and_print, where_in_mlflow
from csan_dist.reports.text import aligned

if TYPE_CHECKING:
    from csan_dist.api.cluster_images import ClusteringResult


def command(
    dataset: DatasetArgument,
    k: Annotated[int, typer.Option("-k", "--k", metavar="K", help="The number of clusters.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A new .csv, .tsv or .parquet file for id and cluster.")],
    tags: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table of id and tags, or none. [default: the dataset's texts]")
    ] = None,
    expansion: Annotated[
        Literal["words", "images", "none"],
        typer.Option(case_sensitive=False, help="What WordNet compares an image's tags with. The paper has images."),
    ] = "words",
    modality: Annotated[
        Literal["image", "text"] | None, typer.Option(case_sensitive=False, help="Use only this one, with no guidance.")
    ] = None,
    restarts: Annotated[int, typer.Option(metavar="N", help="The objective picks among them.")] = 8,
    seed: int = 0,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Run N restarts at a time on Ray.")] = None,
    device: options.Device = "auto",
    name: options.Name = None,
    storage: Storage = None,
    experiment: options.Experiment = None,
    as_json: AsJson = False,
) -> None:
    """Group images by their features and tags, without labels (KAPC)."""

    def work() -> ClusteringResult:
        return csan_dist.cluster_images(
            dataset,
            k,
            out,
            tags=tags,
            expansion=expansion,
            modality=modality,
            restarts=restarts,
            seed=seed,
            workers=workers,
            device=device,
            name=name,
            storage=storage,
            experiment=experiment,
        )

    run_and_print(work, lambda result: describe(result, storage), as_json)


def describe(result: ClusteringResult, storage: str | None) -> str:
    """The result as the command prints it: a table of the clusters, then where everything went."""
    rows = [[str(cluster.cluster), f"{cluster.size:,}", " ".join(cluster.tags)] for cluster in result.clusters]
    header = ["cluster", "images", "top tags" if any(row[2] for row in rows) else ""]
    fields = [["Run", f"{result.name}, objective {result.objective:.4f}"], *(["Note", note] for note in result.notes)]
    if result.scored:
        fields.append(["Scores", f"ACC {result.acc:.4f}, NMI {result.nmi:.4f} on {result.scored:,} labelled images"])
    fields += [["Table", result.out], ["MLflow", where_in_mlflow(storage, result.run_id is not None)]]
    return f"{aligned([header, *rows])}\n\n{aligned(fields)}"
