"""Every option of a run, with its default, meaning and bounds."""

from transformer.config.model import SPEED_ONLY, TRAINING_ONLY, ModelConfig
from transformer.config.sections import (
    MAX_OUTPUT_TOKENS,
    MAX_SEED,
    Config,
    DataConfig,
    DecodeConfig,
    OptimizerConfig,
    TrainConfig,
)

__all__ = [
    "Config",
    "DataConfig",
    "DecodeConfig",
    "MAX_OUTPUT_TOKENS",
    "MAX_SEED",
    "ModelConfig",
    "OptimizerConfig",
    "SPEED_ONLY",
    "TRAINING_ONLY",
    "TrainConfig",
]
