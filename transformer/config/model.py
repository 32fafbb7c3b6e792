"""The options that describe a model."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Literal

from transformer.config import seams
from transformer.config.schema import Is, Section, option
from transformer.config.seams import Seam
from transformer.errors import InputError

# Far above any published model, so that a slip of the finger is refused before it is built.
_WIDEST, _DEEPEST, _LONGEST, MOST_PIECES = 2**15, 1000, 2**17, 2**21
_OUR_FAMILIES = ("encoder_decoder", "decoder_only", "lstm")
_ATTENTION = Seam("transformer.layers.attention.VARIANTS", 1)


@dataclass(frozen=True)
class ModelConfig(Section):
    """The architecture. The defaults are the base model of Vaswani et al. (2017)."""

    path = "model."

    family: Literal["encoder_decoder", "decoder_only", "lstm"] | str = option(
        "encoder_decoder",
        "a Transformer that translates, a language model, or an LSTM translator",
        Is.COMMON | Is.OF_ANY_FAMILY,
        seam=Seam("transformer.models.FAMILIES", 1),
    )
    vocab_size: int = option(
        0,
        "the rows of the embedding tables, where 0 means as many as the tokenizer has pieces",
        Is.OF_ANY_FAMILY,
        at_least=0,
        at_most=MOST_PIECES,
    )
    width: int = option(
        512,
        "size of the residual stream (d_model)",
        Is.COMMON | Is.OF_ANY_FAMILY,
        at_least=2,
        at_most=_WIDEST,
    )
    heads: int = option(
        8, "the number of attention heads", Is.COMMON | Is.PRESET, at_least=1, at_most=1024
    )
    head_width: int | None = option(
        None, "the size of one head (d_k), by default width / heads", at_least=1, at_most=_WIDEST
    )
    key_value_heads: int | None = option(
        None,
        "fewer heads for keys and values, each shared by a group of queries",
        Is.LATE,
        at_least=1,
    )
    feed_forward_width: int = option(
        2048,
        "inner size of a feed-forward block",
        Is.COMMON | Is.PRESET,
        at_least=1,
        at_most=8 * _WIDEST,
    )
    encoder_layers: int = option(
        6,
        "the number of encoder layers",
        Is.COMMON | Is.OF_ANY_FAMILY | Is.OF_ENCODER | Is.PRESET,
        at_least=1,
        at_most=_DEEPEST,
    )
    decoder_layers: int = option(
        6,
        "the number of decoder layers",
        Is.COMMON | Is.OF_ANY_FAMILY,
        at_least=1,
        at_most=_DEEPEST,
    )
    max_length: int = option(
        1024,
        "the most tokens that the encoder or the decoder takes",
        Is.COMMON | Is.OF_ANY_FAMILY,
        at_least=2,
        at_most=_LONGEST,
    )

    layer: str = option(
        "standard",
        "the kind of layer, in the encoder and the decoder",
        Is.LATE,
        seam=Seam("transformer.layers.blocks.LAYERS", 3),
    )
    norm_position: Literal["post", "pre"] = option(
        "post",
        "normalise after each residual sum, or before each block and at the end",
        Is.COMMON | Is.PRESET,
    )
    norm: Literal["layer", "rms"] = option("layer", "kind of normalisation")
    norm_epsilon: float = option(1e-5, "what normalisation adds to the variance", above=0)
    embedding_norm: bool = option(False, "normalise the embeddings, as BART does")
    feed_forward: str = option(
        "dense",
        "the kind of feed-forward block",
        Is.LATE,
        seam=Seam("transformer.layers.blocks.FEED_FORWARDS", 1),
    )
    activation: Literal["relu", "gelu", "gelu_tanh", "silu"] = option(
        "relu", "feed-forward non-linearity"
    )
    gated: bool = option(False, "multiply the activation by a second projection")
    bias: bool = option(True, "biases in attention and feed-forward projections")

    attention: str = option(
        "dot_product", "the attention variant, for all three kinds of attention", seam=_ATTENTION
    )
    encoder_attention: str | None = option(
        None,
        "another variant for the encoder's self-attention",
        Is.OF_ENCODER | Is.LATE,
        seam=_ATTENTION,
    )
    decoder_attention: str | None = option(
        None, "another variant for the decoder's self-attention", Is.LATE, seam=_ATTENTION
    )
    cross_attention: str | None = option(
        None,
        "another variant for attention to the encoder, such as diagonal, which aligns sooner",
        Is.OF_ENCODER | Is.LATE,
        seam=_ATTENTION,
    )
    scale_attention: bool = option(True, "divide attention scores by sqrt(d_k)")

    positions: (
        Literal["sinusoidal", "learned", "rotary", "t5", "disentangled", "none", "m2m"] | str
    ) = option(
        "sinusoidal",
        "how the model learns of word order",
        Is.COMMON,
        seam=Seam("transformer.layers.positions.SCHEMES", 2),
    )
    relative_buckets: int = option(
        32, "distance buckets of t5 positions", at_least=4, at_most=_LONGEST
    )
    relative_max_distance: int = option(
        128,
        "the distance beyond which t5 and disentangled positions treat all distances alike",
        at_least=2,
        at_most=_LONGEST,
    )
    rotary_base: float = option(
        10000.0, "the base of rotary positions' wavelengths", Is.LATE, above=1
    )
    rotary_stretch: float = option(1.0, "multiplies their long wavelengths", Is.LATE, at_least=1)
    rotary_short: float = option(
        0.0, "up to this wavelength, none is stretched", Is.LATE, at_least=0
    )
    rotary_long: float = option(0.0, "from this wavelength on, all fully are", Is.LATE, at_least=0)

    bidirectional: bool = option(False, "LSTM: half of the encoder reads right to left", Is.OF_LSTM)
    reverse_source: bool = option(False, "LSTM: the encoder reads right to left", Is.OF_LSTM)
    lstm_attention: Literal["none", "dot", "general", "concat"] = option(
        "general", "LSTM: how the decoder scores the encoder's states", Is.OF_LSTM
    )

    source_features: str | None = option(
        None,
        "a function of your own that gives each source word a feature",
        Is.OF_ENCODER | Is.LATE,
        seam=Seam("transformer.data.features.FEATURES", 1),
    )
    share_embeddings: bool = option(
        True, "one embedding table for source and target", Is.OF_ANY_FAMILY | Is.OF_ENCODER
    )
    tie_embeddings: bool = option(
        True, "the target table is also the output projection", Is.OF_ANY_FAMILY
    )
    scale_embeddings: bool = option(True, "multiply embeddings by sqrt(width)", Is.OF_ANY_FAMILY)
    lexicon: bool = option(
        False,
        "add a short path from the source's embeddings to the output, for rare words",
        Is.OF_ENCODER | Is.LATE,
    )
    scale_output: bool = option(False, "divide the decoder's output by sqrt(width), as T5 does")
    output_bias: bool = option(False, "add a bias to the logits", Is.OF_ANY_FAMILY)
    output_layer: str | None = option(
        None,
        "a module of your own that makes the logits",
        Is.LATE,
        seam=Seam("transformer.layers.output.OUTPUT_LAYERS", 1),
    )

    dropout: float = option(
        0.1,
        "the dropout rate of the embeddings and of each block's output",
        Is.COMMON | Is.OF_ANY_FAMILY | Is.OF_TRAINING,
        at_least=0,
        below=1,
    )
    attention_dropout: float = option(
        0.0, "the dropout rate of attention weights", Is.OF_TRAINING, at_least=0, below=1
    )
    activation_dropout: float = option(
        0.0, "the dropout rate inside feed-forward blocks", Is.OF_TRAINING, at_least=0, below=1
    )
    token_dropout: float = option(
        0.0,
        "the share of tokens whose whole embedding is dropped",
        Is.OF_ANY_FAMILY | Is.OF_TRAINING,
        at_least=0,
        below=1,
    )
    dtype: Literal["auto", "float32", "bfloat16"] = option(
        "auto",
        "the type to compute in, where auto is bfloat16 on accelerators; weights stay float32",
        Is.OF_ANY_FAMILY | Is.OF_TRAINING | Is.RESUMABLE,
    )
    fused_attention: bool = option(
        True,
        "use cuDNN's attention where the GPU and the model allow",
        Is.OF_TRAINING | Is.RESUMABLE,
    )
    rematerialize: bool = option(
        False,
        "save memory by computing each layer again for its gradient",
        Is.OF_TRAINING | Is.RESUMABLE,
    )

    @property
    def depth(self) -> int:
        """The size of one head's queries, keys and values."""
        return self.head_width or self.width // self.heads

    @property
    def has_encoder(self) -> bool:
        if self.family in _OUR_FAMILIES:
            return self.family != "decoder_only"
        return bool(getattr(seams.entry("model.family", self.family), "has_encoder", True))

    @property
    def compute_dtype(self) -> Any:
        """The type that `dtype` means on this machine."""
        from transformer.runtime import devices

        return devices.compute_dtype(self.dtype)

    def unused_fields(self) -> list[str]:
        """The fields that mean nothing to this family."""
        if self.family not in _OUR_FAMILIES:
            return []
        if self.family == "lstm":
            used = self.having(Is.OF_ANY_FAMILY | Is.OF_LSTM)
            return [name for name in self.kinds() if name not in used]
        return self.having(Is.OF_LSTM if self.has_encoder else Is.OF_LSTM | Is.OF_ENCODER)

    def refuse_unused(self, names: Iterable[str]) -> None:
        unused = self.unused_fields()
        for name in names:
            if name in unused:
                raise InputError(f"model.{name} does not apply to model.family={self.family}.")

    def check(self) -> None:
        changed = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        of_presets = self.having(Is.PRESET)
        self.refuse_unused(name for name in changed if name not in of_presets)
        if self.family == "lstm":
            self._check_lstm()
        else:
            self._check_transformer()

    def _check_lstm(self) -> None:
        if self.bidirectional and self.reverse_source:
            raise InputError(
                "model.reverse_source needs model.bidirectional=false: "
                "a bidirectional encoder reads both ways already."
            )
        if self.bidirectional and self.width % 2:
            raise InputError(f"model.bidirectional needs an even model.width, not {self.width}.")

    def _check_transformer(self) -> None:
        own = (self.attention, self.encoder_attention, self.decoder_attention)
        if "diagonal" in own:
            raise InputError("The variant diagonal is for model.cross_attention alone.")
        if self.head_width is None and self.width % self.heads:
            raise InputError(
                f"model.heads ({self.heads}) must divide model.width ({self.width}), "
                "unless model.head_width is set."
            )
        if self.heads % (self.key_value_heads or 1):
            raise InputError(
                f"model.key_value_heads ({self.key_value_heads}) must divide model.heads "
                f"({self.heads})."
            )
        if (self.rotary_short or self.rotary_long) and not 0 < self.rotary_short < self.rotary_long:
            raise InputError("model.rotary_short must lie between 0 and model.rotary_long.")
        if self.positions == "rotary" and self.depth % 2:
            raise InputError(f"Rotary positions need an even model.head_width, not {self.depth}.")
        if self.positions == "t5" and self.relative_max_distance <= self.relative_buckets // 2:
            raise InputError(
                "model.relative_max_distance must be more than half of model.relative_buckets."
            )
