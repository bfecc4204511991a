"""Shares the cores among requests, and holds each request to the limits."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Literal, TypeVar

from csan_dist.searching.index import Results
from csan_dist.serving.answering import Search, answer_all
from csan_dist.serving.batching import Batcher
from csan_dist.serving.errors import Capacity, RefusalError
from csan_dist.serving.limits import Limits
from csan_dist.serving.schemas import RankingParameters, SampleParameters, SearchParameters
from csan_dist.serving.served_index import ServedIndex
from data_loaders.common.errors import UserError, needs_extra
from data_loaders.datasets.items import Modality

Result = TypeVar("Result")

BATCH_TEXTS = 32  # Larger batches gain nothing more on a CPU, and keep their first query waiting longer.
IMAGE_COST = 8  # An image takes about as long to decode and encode as this many texts.
_LOOK_UP_THREADS = 4  # Enough to hide an object store's delay, and few enough to leave the cores to searches.


class Service:
    """Does the work behind the routes.

    All encoding and ranking take turns on one thread, where each step has every core. Side by side they would only
    evict each other's data from the cache.

    Args:
        limits: The limits on requests.

    Attributes:
        uploads: The room for uploads.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._search_thread = ThreadPoolExecutor(1, "search")
        self._look_up_threads = ThreadPoolExecutor(_LOOK_UP_THREADS, "look-up")
        self._batcher: Batcher[Search, Results] = Batcher(answer_all, self._search_thread, BATCH_TEXTS)
        self._queries = Capacity(limits.waiting_queries, "queries")
        self._look_ups = Capacity(limits.waiting_thumbnails, "thumbnails")
        self.uploads = Capacity(limits.uploads, "uploads")

    async def search(self, served: ServedIndex, asked: SearchParameters) -> Results:
        """Searches by texts or by ids."""
        if bool(asked.text) == bool(asked.id):
            raise UserError("Give either `text` or `id`. To search with an image, POST it here.")
        if (count := len(asked.text or asked.id)) > self._limits.queries:
            raise UserError(f"A request may hold {self._limits.queries} queries at most, not {count}.")
        if asked.id:
            if asked.modality is None:
                raise UserError("Say what the id stands for: `from=image`, or `from=text`.")
            return await self._ranked(served, "id", asked.modality, [served.stored_id(id) for id in asked.id], asked)
        if (longest := max(map(len, asked.text))) > self._limits.text_characters:
            raise UserError(f"A text may have {self._limits.text_characters:,} characters at most, not {longest:,}.")
        served.require_encoder("text")
        return await self._ranked(served, "raw", "text", asked.text, asked)

    async def search_by_image(self, served: ServedIndex, image: bytes, asked: RankingParameters) -> Results:
        """Searches by an image file's content."""
        with needs_extra("extract"):
            from csan_dist.serving.pictures import pixels_in

        if (pixels := await self.look_up(lambda: pixels_in(image))) > self._limits.upload_pixels:
            message = f"An image may have {self._limits.upload_pixels:,} pixels at most, not {pixels:,}."
            raise RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        return await self._ranked(served, "raw", "image", [image], asked)

    async def look_up(self, work: Callable[[], Result]) -> Result:
        """Runs work other than a search, such as making a thumbnail, without holding up requests or searches."""
        with self._look_ups.taken():
            return await asyncio.get_running_loop().run_in_executor(self._look_up_threads, work)

    def check(self, asked: SampleParameters, queries: int = 1) -> None:
        """Refuses too many results or conditions."""
        if asked.k * queries > self._limits.results:
            raise UserError(f"Ask for {self._limits.results:,} results at most in all, not {asked.k * queries:,}.")
        if len(asked.where) > self._limits.conditions:
            raise UserError(f"A request may hold {self._limits.conditions} filters at most, not {len(asked.where)}.")

    def close(self) -> None:
        """Ends its threads."""
        for threads in (self._search_thread, self._look_up_threads):
            threads.shutdown(wait=False, cancel_futures=True)

    async def _ranked(
        self,
        served: ServedIndex,
        form: Literal["raw", "id"],
        modality: Modality,
        queries: Sequence[str] | Sequence[bytes],
        asked: RankingParameters,
    ) -> Results:
        self.check(asked, len(queries))
        where = served.conditions(asked.where)
        search = Search(served.index, form, modality, queries, asked.k, where, asked.among, asked.exact)
        cost = IMAGE_COST if (form, modality) == ("raw", "image") else len(queries)
        with self._queries.taken(len(queries)):
            return served.public_results(await self._batcher.submit(search, cost))
