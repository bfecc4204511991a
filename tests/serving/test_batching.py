"""Which jobs share a batch."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from csan_dist.serving.batching import Batcher

BUDGET = 8


def run_together(work, costs):
    async def submit_all(thread):
        batcher = Batcher(work, thread, BUDGET)
        return await asyncio.gather(*itertools.starmap(batcher.submit, enumerate(costs)), return_exceptions=True)

    with ThreadPoolExecutor(1) as thread:
        return asyncio.run(submit_all(thread))


@given(st.lists(st.integers(1, 10), min_size=1, max_size=30))
def test_batches_are_in_order_and_as_full_as_the_budget_allows(costs):
    batches = []

    def work(jobs):
        batches.append(jobs)
        return [-job for job in jobs]

    assert run_together(work, costs) == [-job for job in range(len(costs))]
    assert list(itertools.chain(*batches)) == list(range(len(costs)))
    spent = [sum(costs[job] for job in batch) for batch in batches]
    assert all(cost <= BUDGET or len(batch) == 1 for cost, batch in zip(spent, batches, strict=True))
    assert all(cost + costs[following[0]] > BUDGET for cost, following in zip(spent, batches[1:], strict=False))


def test_a_failure_reaches_only_its_own_job_or_batch():
    def work(jobs):
        if 0 in jobs:
            raise MemoryError
        return [KeyError() if job == 2 else job for job in jobs]

    assert list(map(type, run_together(work, [4] * 4))) == [MemoryError, MemoryError, KeyError, int]
