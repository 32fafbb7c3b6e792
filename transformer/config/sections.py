"""The config that holds all sections."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from transformer.config.data import INHERITED, DataConfig
from transformer.config.decoding import DecodeConfig
from transformer.config.model import ModelConfig
from transformer.config.schema import Is, Section
from transformer.config.training import OptimizerConfig, TrainConfig


@dataclass(frozen=True)
class Config(Section):
    """A whole run. A config file is a Python file whose `get_config()` returns one."""

    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    decode: DecodeConfig = field(default_factory=DecodeConfig)

    replaced: ClassVar[frozenset[str]] = frozenset()  # The names that `replace` was given.

    def replace(self, changes: Mapping[str, Any] | None = None, /, **fields: Any) -> Self:
        result = super().replace(changes, **fields)
        object.__setattr__(result, "replaced", self.replaced.union(changes or (), fields))
        return result

    def given(self) -> set[str]:
        """The fields that someone has set: by `replace`, or to another value than the default."""
        defaults = Config().values()
        values = self.values().items()
        return {n for n, value in values if n in self.replaced or value != defaults[n]}

    @property
    def longest_validated(self) -> int:
        """The tokens at which validation cuts a line."""
        return min(self.train.validation_length or self.model.max_length, self.model.max_length)

    def idle_fields(self) -> dict[str, str]:
        """The fields that have no effect in this config, each with the cause."""
        tests = {name: facts["idle"] for name, facts in self.facts().items() if facts["idle"]}
        kept = self.model.having(Is.OF_TRAINING)
        tests |= {f"model.{name}": INHERITED for name in self.model.kinds() if name not in kept}
        return {name: cause for name, (is_idle, cause) in tests.items() if is_idle(self)}
