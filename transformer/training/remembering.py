"""A run's own memory: its training pairs, which `tuning.py` keeps if they gain on validation."""

import collections
import itertools
import logging

from transformer.data.corpus import Corpus
from transformer.storage.runs import MEMORY, Run
from transformer.training.plan import Plan
from transformer.translation.memory import Memory

log = logging.getLogger(__name__)

_MOST_PAIRS = 200_000  # Each adds to the start of every decoding command.


def is_possible(plan: Plan) -> bool:
    """For a translator of one task, whose pairs are a person's."""
    config, corpora = plan.config, _real(plan)
    tasks = {(x.data.tag, x.data.source_language, x.data.target_language) for x in corpora}
    if not config.decode.own_memory or config.data.teacher or config.model.source_features:
        return False
    is_small = sum(one.size for one in corpora) <= _MOST_PAIRS
    return is_small and len(tasks) == 1 and all(plan.rules.values())


def memory(plan: Plan) -> Memory:
    """A source gets its commonest target."""
    counts = collections.Counter(itertools.chain(*(x.training_pairs() for x in _real(plan))))
    return Memory(sorted(counts, key=counts.__getitem__))


def _real(plan: Plan) -> list[Corpus]:
    return [one for one in plan.corpora if one.role != "made"]


def store(run: Run, kept: Memory | None) -> None:
    path = run.directory / MEMORY
    if kept is None:
        if path.is_file():
            path.unlink()
        return
    kept.save(path)
    log.info(
        "The run now holds its training text, as a memory for decoding. If you share the run and "
        "not the text, delete %s. An export never has it.",
        path,
    )
