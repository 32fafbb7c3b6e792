"""The README of an exported model."""

from transformer import __version__, models
from transformer.pretrained.settings import NO_GNMT
from transformer.storage.runs import Trained


def model_card(trained: Trained) -> str:
    """What it is and how to run it. It names no file of the machine that it was trained on."""
    config = trained.config
    tags = [tag for tag in trained.tags if tag]
    model, prefix = (
        config.model,
        trained.prefix(None if "" in trained.tags else next(iter(tags), None)),
    )
    kind = "Seq2SeqLM" if model.has_encoder else "CausalLM"
    layers = f"{model.encoder_layers} encoder and " * model.has_encoder
    about_prefix = (
        "\nIt was trained with a prefix before every input, which the code above adds. "
        "`config.json` has it as `source_prefix`"
        + ", and the tags that it can begin with as `source_tags`" * bool(tags)
        + ".\n"
    )
    pair = (config.data.source_language, config.data.target_language)
    about_pair = f"\nIt is set up to translate from `{pair[0]}` to `{pair[1]}`.\n" * all(pair)
    is_gnmt = config.decode.search == "beam" and config.decode.length_form == "gnmt"
    remarks = about_prefix * bool(prefix) + f"\n{NO_GNMT}\n" * is_gnmt
    remarks += (about_pair + _marking(trained)) * bool(trained.tokenizer.languages)
    # As a Python literal, the user's text is one line, so it cannot end the code block.
    return f"""---
library_name: transformers
pipeline_tag: {"translation" if model.has_encoder else "text-generation"}
---

# {"A translator" if model.has_encoder else "A language model"}

A Transformer with {layers}{model.decoder_layers} decoder layers of width {model.width}, \
{models.param_count(trained.params):,} parameters and a vocabulary of {model.vocab_size:,} tokens, \
exported by `transformer` {__version__}.

```python
from transformers import AutoModelFor{kind}, AutoTokenizer

folder, line = ".", "Your text."
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelFor{kind}.from_pretrained(folder)
inputs = tokenizer([{f"{prefix!r} + " * bool(prefix)}line], return_tensors="pt")
print(tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True)[0])
```
{remarks}
Before you publish it, add its languages, its training data, its scores and its licence.
"""


def _marking(trained: Trained) -> str:
    """How to tell it its languages, in a way that works with any class of tokenizer."""
    if not (layout := trained.tokenizer.layout):
        return ""
    tokens = [trained.tokenizer.piece(token) for token in trained.tokenizer.languages.values()]
    frame = "*ids, end, source" if layout.after_source else "source, *ids, end"
    role = "decoder_start_token_id" if layout.target_starts else "forced_bos_token_id"
    return f"""
It has several languages. To choose among them, give it a token for each side:

```python
import torch

source, target = tokenizer.convert_tokens_to_ids({[tokens[0], tokens[-1]]!r})
ids, end = tokenizer(line, add_special_tokens=False).input_ids, tokenizer.eos_token_id
output = model.generate(torch.tensor([[{frame}]]), {role}=target)
print(tokenizer.decode(output[0], skip_special_tokens=True))
```
"""
