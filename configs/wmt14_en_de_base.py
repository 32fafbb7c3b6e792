"""The paper's base model on WMT 2014 English to German, through tensorflow-datasets.

    python train.py --config wmt14_en_de_base --workdir runs/wmt14_base

The paper reports 27.3 BLEU, by a tokenisation that scores higher than sacreBLEU's. We have neither
downloaded this corpus nor trained on it.
"""

from transformer.config import Config
from transformer.config.presets import load_config


def get_config() -> Config:
    return load_config("base").replace(
        {
            "data.corpus": "tfds",
            "data.tfds": "wmt14_translate/de-en",
            "data.source_column": "en",
            "data.target_column": "de",
        }
    )
