"""A head turns any method's output into the vector that is ranked. The `head` setting picks one."""

from collections.abc import Callable

from csan_dist.heads.base import Head
from csan_dist.heads.combined import CombinedHead
from csan_dist.heads.hubness import HubnessHead
from csan_dist.heads.posteriors import PosteriorHead
from csan_dist.methods.base import Embedder
from csan_dist.methods.settings import Settings, Shape

HEADS: dict[str, Callable[[Embedder, Settings, Shape], Head]] = {
    "none": Head,
    "posterior": PosteriorHead,
    "hubness": HubnessHead,
    "combined": CombinedHead,
}
