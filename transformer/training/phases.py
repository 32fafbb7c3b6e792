"""What a run trains on, and with which loss, at each point of its budget."""

from typing import NamedTuple

from transformer.config import Config, TrainConfig
from transformer.data.packing import Batches
from transformer.data.stream import Ingredient, Stream
from transformer.data.subwords import Splitter
from transformer.training.preparation import Prepared


class Phase(NamedTuple):
    both_directions: bool
    consistency: bool

    @classmethod
    def at(cls, config: TrainConfig, spent: float) -> "Phase":
        """That of a step which begins when a share `spent` of the budget is gone."""
        consistency = config.consistency > 0 and spent >= config.consistency_start
        return cls(min(spent, 1 - 1e-9) < config.both_directions, consistency)

    def describe(self) -> str:
        directions = "both directions" if self.both_directions else "one direction"
        return directions + ", with the consistency loss" * self.consistency

    def step_config(self, config: Config) -> Config:
        return config if self.consistency else config.replace({"train.consistency": 0.0})

    def batches(self, prepared: Prepared) -> Batches:
        config, tokenizer = prepared.config, prepared.marking
        opening, rate = len(tokenizer.opening), config.data.subword_sampling
        corpora = [
            Ingredient(train, part.share, (opening + bool(part.data.tag), opening))
            for part, train, _ in prepared.corpora
        ]
        splitter = Splitter(tokenizer, rate) if rate else None
        stream = Stream(corpora, config.train.seed, self.both_directions, splitter)
        return Batches(stream, config.train.batch_tokens, tokenizer.special.start, stream.seed)
