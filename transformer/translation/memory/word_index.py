"""An inverted index that finds the sentences which are most similar to a query."""

import array
import collections
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

# The rarest words of a query select the candidates, whose edit distance is then computed.
_QUERY_WORDS, _CANDIDATES = 10, 30
# A word that is in this share of the sentences gets a mask over all of them.
_COMMON_SHARE = 1 / 16


class WordIndex:
    """Indexes sentences, each of which is a list of words. Results are positions among them."""

    def __init__(self, sentences: Iterable[Sequence[str]]) -> None:
        ids: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        self._words, self._starts = array.array("I"), array.array("Q", [0])
        for sentence in sentences:
            self._words.extend(map(ids.__getitem__, sentence))
            self._starts.append(len(self._words))
        self._ids = dict(ids)
        self._lengths: np.ndarray = np.diff(np.array(self._starts, np.int64))

        # The postings list the sentences that have each word, one word after the other.
        count = len(self._lengths)
        sentence_of_word = np.arange(count).repeat(self._lengths)
        pairs = np.unique(np.array(self._words, np.int64) * count + sentence_of_word)
        self._postings = pairs % count
        frequencies = np.bincount(pairs // count)
        self._frequencies: list[int] = frequencies.tolist()
        self._ends: list[int] = frequencies.cumsum().tolist()
        self._idf: list[float] = np.log(1 + count / frequencies).tolist()
        self._dense = {
            word: np.bincount(self._sentences_with(word), minlength=count) > 0
            for word in np.flatnonzero(frequencies >= _COMMON_SHARE * count).tolist()
        }

    def nearest(self, query: Sequence[str]) -> tuple[int, float]:
        """Returns the candidate that is most similar to a query, and that similarity.

        It is 1 minus the edit distance, divided by the longer length, and 0 without any candidate.
        """
        from rapidfuzz.distance.Levenshtein import normalized_similarity

        unknown, starts = len(self._ids), self._starts
        ids = array.array("I", [self._ids.get(word, unknown) for word in query])
        candidates = self.candidates(query)
        similarities = [
            normalized_similarity(ids, self._words[starts[index] : starts[index + 1]])
            for index in candidates
        ]
        if not similarities:
            return 0, 0.0
        best = max(similarities)
        return candidates[similarities.index(best)], best

    def candidates(self, query: Sequence[str]) -> list[int]:
        """Returns the sentences that share the most rare words with a query, for their length."""
        known = [self._ids[word] for word in dict.fromkeys(query) if word in self._ids]
        rarest = sorted(known, key=self._frequencies.__getitem__)[:_QUERY_WORDS]
        if not rarest:
            return []
        indices, overlap = self._overlaps(rarest)
        is_close = overlap >= overlap.max() / 3
        indices, overlap = indices[is_close], overlap[is_close]
        scores = overlap / np.maximum(self._lengths[indices], len(query))
        if len(scores) > _CANDIDATES:
            is_top = scores >= np.partition(scores, -_CANDIDATES)[-_CANDIDATES]
            indices, scores = indices[is_top], scores[is_top]
        best_first = indices[np.lexsort((indices, scores))[::-1]]  # A later sentence wins a tie.
        return best_first[:_CANDIDATES].tolist()

    def _overlaps(self, words: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns sentences, and the summed IDF of those `words` that each has, rarest first.

        It leaves out only sentences that have less than a third of the highest sum.
        """
        # The commonest words have most of the postings, but together they may weigh too little to
        # bring in a sentence. They are then looked up only for the sentences of the other words.
        rare, common, common_weight = list(words), list[int](), 1e-9  # This allows for rounding.
        most_weight = self._idf[words[0]] / 3
        while rare[-1] in self._dense and common_weight + self._idf[rare[-1]] < most_weight:
            common_weight += self._idf[rare[-1]]
            common.insert(0, rare.pop())
        postings = np.concatenate([self._sentences_with(word) for word in rare])
        frequencies = [self._frequencies[word] for word in rare]
        weights = np.repeat([self._idf[word] for word in rare], frequencies)
        overlap: np.ndarray = np.bincount(postings, weights)
        indices = np.flatnonzero(overlap >= overlap.max() / 3 - common_weight)
        overlap = overlap[indices]
        for word in common:
            overlap += self._dense[word][indices] * self._idf[word]
        return indices, overlap

    def _sentences_with(self, word: int) -> np.ndarray:
        end = self._ends[word]
        return self._postings[end - self._frequencies[word] : end]
