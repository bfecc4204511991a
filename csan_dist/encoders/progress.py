"""The progress bar of an extraction. An image costs several times what a text does, so it counts for more."""

from collections import Counter
from collections.abc import Sequence

from tqdm import tqdm

from csan_dist.encoders.chunks import Chunk

_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


class Progress:
    """Weighs each modality's entries by the time that they have taken so far.

    Args:
        chunks: All that is to be encoded.
    """

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._total: Counter[str] = Counter()
        for chunk in chunks:
            self._total[chunk.modality] += len(chunk.entries)
        self._done: Counter[str] = Counter()
        self._seconds = 0.0
        self._timed: dict[str, tuple[float, int]] = {}
        """For each modality, the seconds and the entries of its typical chunks."""
        self._bar = tqdm(desc="Encoding", total=1, smoothing=0, bar_format=_FORMAT)

    def advance(self, chunk: Chunk, seconds: float, *, is_typical: bool) -> None:
        """Counts a finished chunk.

        Args:
            chunk: The chunk.
            seconds: How long it took.
            is_typical: False if that includes loading the encoder, so that it says nothing of the later chunks.
        """
        self._done[chunk.modality] += len(chunk.entries)
        self._seconds += seconds
        if is_typical:
            before, entries = self._timed.get(chunk.modality, (0.0, 0))
            self._timed[chunk.modality] = before + seconds, entries + len(chunk.entries)
        counts = ", ".join(f"{self._done[name]:,}/{total:,} {name}s" for name, total in self._total.items())
        self._bar.n = self.share_done()
        self._bar.set_postfix_str(counts)

    def share_done(self) -> float:
        """The share of the whole time that has passed. It is 0 until each modality that is left has been timed."""
        left = self._total - self._done
        if not left.keys() <= self._timed.keys():
            return 0.0
        seconds_left = sum(count * self._timed[name][0] / self._timed[name][1] for name, count in left.items())
        return self._seconds / (self._seconds + seconds_left)

    def close(self) -> None:
        """Ends the bar's line."""
        self._bar.close()
