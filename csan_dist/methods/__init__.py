"""One file per method: single-device maths that returns named loss terms. The loop adds everything else."""

from csan_dist.methods import csan, dscmr, sm
from csan_dist.methods.base import Method
from data_loaders.errors import unknown

METHODS: dict[str, Method] = {
    "csan": csan.METHOD,
    "dscmr": dscmr.METHOD,
    "sm": sm.METHOD,
}


def get_method(name: str) -> Method:
    if name.lower() not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name.lower()]
