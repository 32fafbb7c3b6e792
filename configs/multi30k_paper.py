"""The published small Transformer for Multi30k, with its plain recipe (Wu et al., 2021).

    python train.py --config multi30k_paper --workdir runs/m30k_paper

They report 41.02 BLEU on test_2016_flickr, with two GPUs and the mean of the last ten checkpoints.
We have not trained it to the end, which would take two CPU cores several hours.
"""

from transformer.config import Config, ModelConfig, OptimizerConfig, TrainConfig
from transformer.config.presets import load_config


def get_config() -> Config:
    return load_config("multi30k").replace(
        {"data.vocab_size": 10_000, "decode.length_penalty": 1.0},
        model=ModelConfig(
            width=128,
            heads=4,
            feed_forward_width=256,
            encoder_layers=4,
            decoder_layers=4,
            dropout=0.3,
        ),
        optimizer=OptimizerConfig(learning_rate=0.005, warmup_steps=2000, clip_norm=None),
        train=TrainConfig(steps=8000, batch_tokens=8192, accumulation=4),
    )
