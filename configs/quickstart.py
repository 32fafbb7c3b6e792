"""A first run that needs no download: English to German from a small synthetic grammar.

python train.py --config quickstart --workdir runs/quickstart
"""

from transformer.config import Config, DataConfig, ModelConfig, OptimizerConfig, TrainConfig


def get_config() -> Config:
    return Config(
        data=DataConfig(corpus="synthetic", vocab_size=1000),
        model=ModelConfig(
            width=64,
            heads=4,
            feed_forward_width=192,
            encoder_layers=2,
            decoder_layers=2,
            norm_position="pre",
            dropout=0.0,
        ),
        optimizer=OptimizerConfig(
            name="muon", learning_rate=0.01, schedule="linear", warmup_steps=40
        ),
        train=TrainConfig(steps=600, batch_tokens=768, log_every=100, validate_every=200),
    )
