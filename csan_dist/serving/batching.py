"""Lets requests that arrive together share one pass through the encoder and the gallery."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Generic, TypeVar

Job = TypeVar("Job")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class _Waiting(Generic[Job, Answer]):
    job: Job
    cost: int
    answer: "asyncio.Future[Answer]"


class Batcher(Generic[Job, Answer]):
    """Runs jobs in batches, one batch at a time and in the order of their arrival.

    A job that finds it idle starts at once. Those that arrive during a batch make up the next, so batches grow with the
    load and nobody waits for one to fill.

    Args:
        work: Answers a batch. For each job it returns the answer, or the exception that this job alone is to raise.
        thread: Where `work` runs.
        budget: The most that a batch's jobs may cost together. A job that costs more runs alone.
    """

    def __init__(
        self, work: Callable[[list[Job]], Sequence[Answer | Exception]], thread: Executor, budget: int
    ) -> None:
        self._work, self._thread, self._budget = work, thread, budget
        self._waiting: list[_Waiting[Job, Answer]] = []
        self._running: asyncio.Task[None] | None = None

    async def submit(self, job: Job, cost: int) -> Answer:
        """Waits for a job's answer. Its `cost` is its share of a batch's budget."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(job, cost, answer))
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run_all())
        return await answer

    async def _run_all(self) -> None:
        while self._waiting:
            await self._run(self._next_batch())
            await asyncio.sleep(0)  # The answers are sent before the next batch takes the cores.

    def _next_batch(self) -> list[_Waiting[Job, Answer]]:
        count, spent = 1, self._waiting[0].cost
        while count < len(self._waiting) and (spent := spent + self._waiting[count].cost) <= self._budget:
            count += 1
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch

    async def _run(self, batch: list[_Waiting[Job, Answer]]) -> None:
        outcomes: Sequence[Answer | Exception]
        try:
            jobs = [waiting.job for waiting in batch]
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, self._work, jobs)
        except Exception as error:
            outcomes = [error] * len(batch)
        for waiting, outcome in zip(batch, outcomes, strict=True):
            if waiting.answer.cancelled():
                continue
            if isinstance(outcome, Exception):
                waiting.answer.set_exception(outcome)
            else:
                waiting.answer.set_result(outcome)
