"""The big model and recipe of Vaswani et al. (2017).

    python train.py --config big --workdir runs/big \
        --config.data.train_source=train.en --config.data.train_target=train.de

The paper reports 28.4 BLEU on WMT 2014 English to German. We have not trained it to the end.
"""

from transformer.config import Config
from transformer.config.presets import load_config


def get_config() -> Config:
    return load_config("base").replace(
        {
            "model.width": 1024,
            "model.feed_forward_width": 4096,
            "model.heads": 16,
            "model.dropout": 0.3,
            "optimizer.learning_rate": (1024 * 4000) ** -0.5,
            "train.steps": 300_000,
        }
    )
