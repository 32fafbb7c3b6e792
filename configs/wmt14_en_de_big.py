"""The paper's big model on WMT 2014 English to German, through tensorflow-datasets.

    python train.py --config wmt14_en_de_big --workdir runs/wmt14_big

The paper reports 28.4 BLEU, by a tokenisation that scores higher than sacreBLEU's. We have neither
downloaded this corpus nor trained on it.
"""

from transformer.config import Config
from transformer.config.presets import load_config


def get_config() -> Config:
    return load_config("big").replace(data=load_config("wmt14_en_de_base").data)
