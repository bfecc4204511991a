"""`csan serve` under load, while its index is updated ten times and one more update is killed."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import csan_dist
from benchmarks import harness
from benchmarks.http_load import Running, get, started
from csan_dist.encoders import DEFAULT_ENCODER, load_encoder
from csan_dist.encoders.vectors import unit_rows

UPDATES = 10
CHANGED_ITEMS = 100
CLIENTS = 8
KILLED_EDITION = 99
TEXT = "a red shape"
K = 20
TOLERANCE = 0.03
"""Above the rounding of an int8 encoder. An item's scores in two editions differ by 0.15 on average."""
_PATIENCE_SECONDS = 60

# The worst moment to die: all data files are written, and the card that lists them is about to be put in place.
_DIES_BEFORE_COMMITTING = """
import os, signal, sys
import csan_dist
def die(event, arguments):
    if event == "os.rename" and os.fspath(arguments[1]).endswith("index.json"):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(die)
csan_dist.build_index(*sys.argv[1:], update=True, device="cpu")
"""


class Catalog:
    """A feature file in numbered editions, such that any answer shows which edition it came from.

    The items nearest to `TEXT` change in each edition: a few go and a few come, and the rest get new vectors and the
    edition's number as their label. The item "probe" lies exactly at the text, for searches by id.
    """

    def __init__(self, encoder: str, items: int, folder: Path) -> None:
        self.encoder, self.file, self.index = encoder, folder / "editions.npz", folder / "updated-index"
        self._target = load_encoder({"name": encoder, "modality": "text"}).encode([TEXT])
        shape = (items - CHANGED_ITEMS - 1, self._target.shape[1])
        noise = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
        self._constant = self._at_cosine(noise, 0)

    def write(self, edition: int) -> None:
        ids, vectors = self._changing(edition)
        others = len(self._constant)
        np.savez(
            self.file,
            image=np.vstack([vectors, self._target, self._constant]),
            id=[*ids, "probe", *map(str, range(others))],
            label=[str(edition)] * len(ids) + ["probe"] + ["constant"] * others,
        )

    def edition_of(self, hits: list[dict[str, Any]]) -> int | None:
        """The edition for which these are the best items with the right scores, or None if there is no such one."""
        hits = [hit for hit in hits if hit["id"] != "probe"]
        labels = {hit["label"] for hit in hits}
        if len(labels) != 1 or not hits[0]["label"].isdecimal() or len({hit["id"] for hit in hits}) < K - 1:
            return None
        ids, vectors = self._changing(edition := int(hits[0]["label"]))
        scores = dict(zip(ids, vectors @ self._target[0], strict=True))
        best = sorted(scores.values(), reverse=True)
        errors = [[hit["score"] - scores.get(hit["id"], 0), hit["score"] - best[at]] for at, hit in enumerate(hits)]
        return edition if np.abs(errors).max() < TOLERANCE else None

    def _changing(self, edition: int) -> tuple[list[str], np.ndarray]:
        rng = np.random.default_rng([1, edition])
        noise = rng.standard_normal((CHANGED_ITEMS, self._target.shape[1]), dtype=np.float32)
        ids = [f"near-{5 * edition + number}" for number in range(CHANGED_ITEMS)]
        return ids, self._at_cosine(noise, rng.uniform(0.4, 0.9, (CHANGED_ITEMS, 1)))

    def _at_cosine(self, noise: np.ndarray, cosine: Any) -> np.ndarray:
        across = unit_rows(noise - (noise @ self._target.T) * self._target)
        return np.asarray(cosine * self._target + (1 - cosine**2) ** 0.5 * across, np.float32)


@dataclass
class Observed:
    """What the clients got."""

    editions: list[list[int | None]] = field(default_factory=lambda: [[] for _ in range(CLIENTS)])
    """For each client, the edition of each answer. None is a mixed one."""
    errors: list[str] = field(default_factory=list)


def update_under_load(catalog: Catalog, service: Running, after_each: Callable[[], object]) -> Observed:
    """Takes a served index from edition 0 to edition 10. `after_each` is called once clients get a new edition."""
    observed, stop = Observed(), threading.Event()
    by_id = {"id": "probe", "from": "image", "among": "image"}
    any_edition = [f"label={edition}" for edition in [*range(UPDATES + 1), KILLED_EDITION]]
    queries: list[dict[str, Any]] = [{"text": TEXT}, by_id, by_id | {"where": any_edition}]

    def keep_asking(client: int) -> None:
        with closing(service.connect()) as connection:
            while not stop.is_set():
                try:
                    hits = get(connection, "/search", k=K, **queries[client % len(queries)])["results"]
                    observed.editions[client].append(catalog.edition_of(hits))
                except Exception as error:
                    observed.errors.append(repr(error))
                    connection.close()
                stop.wait(0.02)  # The updates need some of the two cores.

    def wait_until_served(edition: int) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not all(seen[-1:] == [edition] for seen in observed.editions):
            if time.monotonic() > deadline:
                raise TimeoutError(f"Edition {edition} was never served whole. Errors: {observed.errors[:3]}")
            time.sleep(0.02)

    with ThreadPoolExecutor(CLIENTS) as clients:
        clients.map(keep_asking, range(CLIENTS))
        try:
            wait_until_served(0)
            for edition in range(1, UPDATES + 1):
                if edition == UPDATES // 2:
                    _kill_an_update(catalog)
                catalog.write(edition)
                csan_dist.build_index(catalog.encoder, catalog.file, catalog.index, update=True, device="cpu")
                wait_until_served(edition)
                after_each()
        finally:
            stop.set()
    return observed


def _kill_an_update(catalog: Catalog) -> None:
    catalog.write(KILLED_EDITION)
    command = [sys.executable, "-c", _DIES_BEFORE_COMMITTING, catalog.encoder, str(catalog.file), str(catalog.index)]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if ended.returncode != -signal.SIGKILL:
        raise RuntimeError(f"The update was not killed.\n{ended.stderr}")


def main(scratch: Path, items: int = 100_000) -> None:
    catalog, gigabytes = Catalog(DEFAULT_ENCODER, items, scratch), []
    catalog.write(0)
    csan_dist.build_index(catalog.encoder, catalog.file, catalog.index, device="cpu")
    with started("csan_dist", "serve", catalog.index, "--port", 0, "--device", "cpu") as service:
        process = psutil.Process(service.pid)
        observed = update_under_load(catalog, service, lambda: gigabytes.append(process.memory_info().rss / 1e9))
    answers = [edition for seen in observed.editions for edition in seen]
    wrong, growth = answers.count(None) + answers.count(KILLED_EDITION), max(gigabytes) / gigabytes[0]
    rows = [
        harness.target_row("Failed requests", len(observed.errors), str(len(observed.errors)), under=1),
        harness.target_row("Mixed answers", wrong, f"{wrong} of {len(answers):,}", under=1),
        harness.target_row("Most memory after an update, over the first", growth, f"{growth:.3f}x", under=1.05),
        ["Resident GB after each update", ", ".join(f"{size:.2f}" for size in gigabytes), "", ""],
    ]
    harness.print_table(
        f"Serving {items:,} items through {UPDATES} updates and a killed one", harness.TARGET_HEADER, rows
    )
