"""Comparisons of one of our models with a `Peer`."""

import jax
import numpy as np
import pytest

from transformer import models
from transformer.data.rows import lay_out, teacher_forcing
from transformer.interface import Batch


def logit_error(ours, peer, sources, targets):
    """The largest difference on a padded batch. Each side uses its own tokenizer."""
    tokenizer, expected = ours.tokenizer, peer.logits(sources, targets)
    if peer.has_encoder:
        pairs = zip(sources, targets, strict=True)
        rows = [[(tokenizer.sentence(s), tokenizer.sentence(t, target=True))] for s, t in pairs]
        lengths = np.max([list(map(len, row[0])) for row in rows], axis=0) + 2
        batch = teacher_forcing(rows, lengths, tokenizer.special.start)
    else:
        start = [] if tokenizer.special.bare_prompts else [tokenizer.special.start]
        rows = [[start + tokenizer.encode(target)] for target in targets]
        tokens = lay_out(rows, max(len(row[0]) for row in rows) + 2)
        batch = Batch(None, tokens, tokens.ids)
    logits = np.asarray(
        jax.jit(models.build(ours.config.model).apply)({"params": ours.params}, batch)
    )
    for row, (labels, _) in enumerate(expected):
        assert batch.labels[row, batch.target.segments[row] > 0].tolist() == labels
    return max(np.abs(logits[row, : len(x)] - x).max() for row, (_, x) in enumerate(expected))


def assert_same_search(ours, peer, lines, our_options=None, their_options=None):
    """We decode the lines as one batch, and transformers one by one. Returns our hypotheses."""
    results = ours.search(lines, raw=True, **(our_options or {}))
    for line, found in zip(lines, results, strict=True):
        expected = peer.generate(line, **(their_options or {}))
        assert [(one.tokens, one.text) for one in found] == [one[:2] for one in expected]
        if expected[0][2] is not None:
            assert [one.score for one in found] == pytest.approx(
                [e[2] for e in expected], rel=1e-5, abs=1e-4
            )
    return results
