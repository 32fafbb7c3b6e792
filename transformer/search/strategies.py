"""The searches by name."""

from collections.abc import Callable

from transformer.config import DecodeConfig, seams
from transformer.search.beam import BeamSearch
from transformer.search.greedy import GreedySearch, Sampling
from transformer.search.loop import Strategy


def _beam(config: DecodeConfig, end_token: int) -> Strategy:
    """A beam of one is greedy search, which has less to keep track of."""
    return (BeamSearch if config.beam_size > 1 else GreedySearch)(config, end_token)


# What `decode.search` may name. Exhaustive search starts from a beam search's result, and goes on
# outside the compiled loop. So does mbr, from samples or beams.
SEARCHES: dict[str, Callable[..., Strategy]] = {
    "beam": _beam,
    "greedy": GreedySearch,
    "sample": Sampling,
    "exhaustive": _beam,
    "mbr": Sampling,
}


def build(config: DecodeConfig, end_token: int) -> Strategy:
    return seams.find("decode.search", config.search)(config, end_token)
