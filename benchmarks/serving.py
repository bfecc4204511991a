"""`csan serve` against a plain FastAPI, transformers and FAISS service."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import csan_dist
from benchmarks import harness
from benchmarks.http_load import Running, get, started
from csan_dist.encoders import DEFAULT_ENCODER

ITEMS = 100_000
WIDTH = 768
CLIENTS = 16
ROUNDS = 3
"""The services take turns, so that a slow spell of the machine hits them alike."""
LONE_QUERIES = 20
QUERIES_FOR_EACH_CLIENT = 4


def write_catalog(scratch: Path) -> Path:
    """Random unit vectors. Exact search costs the same whatever they are."""
    vectors = np.random.default_rng(0).standard_normal((ITEMS, WIDTH), dtype=np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = np.arange(ITEMS)
    np.savez(
        scratch / "catalog.npz", image=vectors, id=rows.astype(str), label=np.char.add("c", (rows % 20).astype(str))
    )
    return scratch / "catalog.npz"


def _latencies(service: Running, route: str, texts: list[str]) -> list[float]:
    seconds = []
    with closing(service.connect()) as connection:
        for text in texts:
            began = time.perf_counter()
            get(connection, route, text=text)
            seconds.append(time.perf_counter() - began)
    return seconds


def _queries_a_second(service: Running, route: str, texts: list[str]) -> float:
    """Each client sends its next query when it has the last one's answer."""
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda client: _latencies(service, route, texts[client::CLIENTS]), range(CLIENTS)))
    return len(texts) / (time.perf_counter() - began)


def _shared_results(ours: Running, plain: Running, texts: list[str]) -> float:
    shared = 0
    with closing(ours.connect()) as to_ours, closing(plain.connect()) as to_plain:
        for text in texts:
            found = {hit["id"] for hit in get(to_ours, "/search", text=text)["results"]}
            shared += sum(hit["id"] in found for hit in get(to_plain, "/in-turn", text=text))
    return shared / (10 * len(texts))


def compare(ours: Running, plain: Running, captions: Iterator[str]) -> None:
    """Every service gets the same texts, and none gets a text twice."""

    def take(count: int) -> list[str]:
        return [next(captions) for _ in range(count)]

    contenders = {
        "`csan serve`": (ours, "/search"),
        "Plain, a `def` route": (plain, "/threaded"),
        "Plain, an `async def` route": (plain, "/in-turn"),
    }
    latencies: dict[str, list[float]] = {name: [] for name in contenders}
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    warm_up = take(CLIENTS)
    for contender in contenders.values():
        _queries_a_second(*contender, warm_up)
    for _ in range(ROUNDS):
        lone, together = take(LONE_QUERIES), take(CLIENTS * QUERIES_FOR_EACH_CLIENT)
        for name, contender in contenders.items():
            latencies[name] += _latencies(*contender, lone)
            rates[name].append(_queries_a_second(*contender, together))
    median = [statistics.median(seconds) for seconds in latencies.values()]
    rate = [statistics.median(of_rounds) for of_rounds in rates.values()]
    harness.print_table(
        f"Text queries over HTTP, on {ITEMS:,} items",
        ["Service", "Median latency, ms", f"Queries a second, {CLIENTS} clients"],
        [[name, f"{median[row] * 1e3:.1f}", f"{rate[row]:.1f}"] for row, name in enumerate(contenders)],
    )
    slower, faster = median[0] / min(median[1:]), rate[0] / max(rate[1:])
    shared = _shared_results(ours, plain, take(LONE_QUERIES))
    rows = [
        harness.target_row("Median latency, over the better plain one's", slower, f"{slower:.2f}x", under=0.5),
        harness.target_row("Queries a second, over the better plain one's", faster, f"{faster:.2f}x", at_least=2),
        ["Share of the plain service's top 10 that is found", f"{shared:.3f}", "", ""],
    ]
    harness.print_table("Serving", harness.TARGET_HEADER, rows)


def main(captions: Path, scratch: Path) -> None:
    """`captions` is a CSV file whose `text` column gives the queries."""
    catalog, index = write_catalog(scratch), scratch / "served-index"
    csan_dist.build_index(DEFAULT_ENCODER, catalog, index, device="cpu")
    texts = pd.read_csv(captions)["text"].drop_duplicates().sample(frac=1, random_state=0)
    with (
        started("csan_dist", "serve", index, "--port", 0, "--device", "cpu") as ours,
        started("benchmarks.plain_service", DEFAULT_ENCODER, catalog) as plain,
    ):
        compare(ours, plain, iter(texts))
