"""One file per method: single-device maths that returns named loss terms. The loop adds everything else."""

from csan_dist.methods import acmr, cca, cmsal, csan_pairs, dcmh, dscmr, sm, smdcr
from csan_dist.methods.base import Method
from data_loaders.common.errors import unknown

METHODS: dict[str, Method] = {
    "csan": csan_pairs.METHOD,
    "dscmr": dscmr.METHOD,
    "sm": sm.METHOD,
    "cmsal": cmsal.METHOD,
    "smdcr": smdcr.METHOD,
    "cca": cca.METHOD,
    "acmr": acmr.METHOD,
    "dcmh": dcmh.METHOD,
}


def get_method(name: str) -> Method:
    """The method of this name, in any letter case. An unknown name is refused, with the nearest known one."""
    if name.lower() not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name.lower()]
