"""The options for the optimiser and for the course of a run."""

from dataclasses import dataclass
from typing import Literal

from transformer.config.schema import Is, Section, option
from transformer.config.seams import Seam
from transformer.errors import InputError

MAX_SEED = 2**31 - 1
_NOT_OURS = (
    lambda config: config.optimizer.name not in ("adam", "muon"),
    "except on adam and muon. Give others their options as NAME(b1=0.9)",
)


@dataclass(frozen=True)
class OptimizerConfig(Section):
    """The update rule and its schedule."""

    path = "optimizer."

    name: Literal["adam", "muon"] | str = option(
        "adam",
        "muon orthogonalises the updates of the blocks' matrices, with Adam for the rest",
        Is.COMMON,
        seam=Seam("transformer.training.optimizer.OPTIMIZERS", 1),
    )
    learning_rate: float = option(
        7e-4, "the peak rate, at the end of the warm-up", Is.COMMON, above=0
    )
    schedule: Literal["inverse_sqrt", "linear"] = option(
        "inverse_sqrt",
        "the paper's decay, or a straight line to zero at the end of the budget",
        Is.COMMON,
    )
    warmup_steps: int = option(4000, "steps of linear warm-up", Is.COMMON, at_least=1)
    beta1: float = option(0.9, "decay of the gradient's mean", idle=_NOT_OURS, at_least=0, below=1)
    beta2: float = option(
        0.98, "decay of Adam's second moment", idle=_NOT_OURS, at_least=0, below=1
    )
    epsilon: float = option(1e-9, "Adam's epsilon", idle=_NOT_OURS, above=0)
    weight_decay: float = option(
        0.0, "the weight decay of matrices, apart from the gradient as in AdamW", at_least=0
    )
    clip_norm: float | None = option(
        1.0, "gradients with a larger global norm are scaled down to it", above=0
    )


@dataclass(frozen=True)
class TrainConfig(Section):
    """The budget and the rhythm of a run."""

    path = "train."

    steps: int | None = option(
        100_000, "training ends after so many updates", Is.COMMON | Is.RESUMABLE, at_least=1
    )
    minutes: float | None = option(
        None,
        "training ends after so many minutes, counted over all restarts",
        Is.COMMON | Is.RESUMABLE,
        above=0,
    )
    patience: int | None = option(
        None,
        "training ends after so many validations in a row without a new best",
        Is.RESUMABLE,
        at_least=1,
    )
    auto: bool = option(
        False, "choose the fields that you have not set from the corpus, the budget and the device"
    )
    seed: int = option(
        0,
        "the seed of the initial weights, the order of the data and dropout",
        Is.COMMON | Is.INCIDENTAL,
        at_least=0,
        at_most=MAX_SEED,
    )
    batch_tokens: int = option(
        4096, "target tokens in one update, over all devices", Is.COMMON, at_least=1, at_most=2**24
    )
    accumulation: int = option(
        1,
        "compute each update in this many slices",
        Is.COMMON | Is.RESUMABLE,
        at_least=1,
        at_most=2**14,
    )
    cpu_devices: int = option(
        1,
        "split a CPU into up to so many devices, one for each core, which speeds up small models",
        Is.RESUMABLE,
        at_least=1,
    )
    shard_weights: bool = option(
        False,
        "divide the weights, their average and the optimiser's state among the devices",
        Is.RESUMABLE | Is.INCIDENTAL,
    )
    narrow_products: bool = option(
        False,
        "on a CPU with bfloat16 instructions, round the factors of products to that type",
        Is.RESUMABLE,
    )

    loss: Literal["cross_entropy"] | str = option(
        "cross_entropy", "the loss that is minimised", seam=Seam("transformer.losses.LOSSES", 3)
    )
    label_smoothing: float = option(
        0.1,
        "the share of each label's probability that is spread over the vocabulary",
        at_least=0,
        below=1,
    )
    dropout_warmup_steps: int = option(
        0, "all dropout rates rise from 0 over so many steps", at_least=0
    )
    average_decay: float = option(
        0.999,
        "the decay of the weights' moving average, where 0 turns averaging off",
        at_least=0,
        below=1,
    )
    teacher_forcing: float = option(
        1.0,
        "share of decoder inputs that are gold at the end of training; the rest are the model's "
        "own choices",
        at_least=0,
        at_most=1,
    )
    teacher_forcing_schedule: Literal["linear", "sigmoid", "constant"] = option(
        "linear", "how that share falls from 1 over the budget"
    )
    both_directions: float = option(
        0.0,
        "in this first share of the budget, half of the pairs are trained from target to source",
        at_least=0,
        at_most=1,
    )
    consistency: float = option(
        0.0,
        "the weight of R-Drop's loss, which makes two passes with different dropout agree",
        at_least=0,
    )
    consistency_start: float = option(
        0.0,
        "the share of the budget after which that loss is added",
        idle=(lambda config: not config.train.consistency, "without train.consistency"),
        at_least=0,
        below=1,
    )

    init_from: str | None = option(
        None, "fine-tune this run, checkpoint folder or Hub model", Is.COMMON | Is.PATH
    )
    freeze: tuple[str, ...] = option(
        (), "patterns for the names of weights that are not trained, such as encoder or *.bias"
    )
    unfreeze: tuple[str, ...] = option(
        (), "patterns for weights that are trained in spite of freeze or lora_rank"
    )
    lora_rank: int = option(
        0,
        "freeze all weights, and train a change of this rank to each matrix; 0 turns LoRA off",
        at_least=0,
        at_most=4096,
    )
    lora_alpha: float = option(
        16.0,
        "LoRA's change is multiplied by lora_alpha / rank",
        idle=(lambda config: not config.train.lora_rank, "without a train.lora_rank"),
        above=0,
    )
    lora_targets: tuple[str, ...] = option(
        (), "patterns for the matrices that LoRA changes, by default all but the embeddings"
    )
    ignore_edits: bool = option(
        False,
        "resume, fine-tune or learn from a run that was trained with other formulas",
        Is.RESUMABLE | Is.INCIDENTAL,
    )

    metric: Literal["bleu", "chrf", "loss"] = option(
        "bleu", "the validation figure that decides which weights are the best", Is.COMMON
    )
    validate_every: int = option(
        1000, "steps between validations", Is.COMMON | Is.RESUMABLE, at_least=1
    )
    validation_pairs: int | None = option(
        None,
        "validate on at most so many pairs, evenly spread; by default on all",
        Is.RESUMABLE,
        at_least=1,
    )
    validation_length: int | None = option(
        None,
        "validation reads and writes at most so many tokens of a line, which saves compiling",
        Is.RESUMABLE,
        at_least=16,
    )
    log_every: int = option(50, "steps between log rows", Is.RESUMABLE | Is.INCIDENTAL, at_least=1)
    checkpoint_every: int = option(
        1000, "steps between checkpoints", Is.RESUMABLE | Is.INCIDENTAL, at_least=1
    )
    keep_checkpoints: int = option(
        2, "newest checkpoints to keep", Is.RESUMABLE | Is.INCIDENTAL, at_least=1
    )
    profile_steps: int = option(
        0,
        "trace so many steps, after the first 4, for XProf",
        Is.RESUMABLE | Is.INCIDENTAL,
        at_least=0,
    )

    def check(self) -> None:
        if self.consistency and self.loss != "cross_entropy":
            raise InputError("train.consistency is a loss of its own, so it excludes train.loss.")
        if self.lora_rank and not self.init_from:
            raise InputError("train.lora_rank adapts a trained model: name one in train.init_from.")
        if self.lora_targets and not self.lora_rank:
            raise InputError("train.lora_targets needs a train.lora_rank.")
        if self.unfreeze and not (self.freeze or self.lora_rank):
            raise InputError("train.unfreeze needs train.freeze or train.lora_rank.")
        if self.steps is None and self.minutes is None:
            raise InputError("Training needs a budget: set train.steps or train.minutes.")
        if self.teacher_forcing == 1 and self.teacher_forcing_schedule != "linear":
            raise InputError(
                "train.teacher_forcing_schedule needs a train.teacher_forcing below 1."
            )
