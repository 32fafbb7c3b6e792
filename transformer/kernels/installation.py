"""The list of kernels, and how each takes the place of the functions that it computes."""

import functools
import logging
import pkgutil
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from transformer import kernels
from transformer.edits import source
from transformer.kernels import (
    attention,
    cudnn_attention,
    dropout,
    gpu_attention,
    loss,
    muon,
    padding,
    products,
    scatters,
    top_k,
)
from transformer.kernels.native import norm
from transformer.layers import partitioning

log = logging.getLogger(__name__)


class Kernel(NamedTuple):
    modules: tuple[str, ...]  # Those of the core whose formulas it computes.
    # For each "module:function", the faster one. That gets the formula first, to fall back on.
    functions: Mapping[str, Callable[..., Any]]
    # Whether it takes arrays on a mesh with explicit axes. Most are written for one device.
    partitions: bool = False
    only_training: bool = False  # Decoding leaves it out, and so need not import its modules.


KERNELS = {
    "attention": Kernel(
        ("layers.attention", "masks"),
        {
            "layers.attention:dot_product_attention": attention.dot_product_attention,
            "layers.attention:masked_softmax": attention.masked_softmax,
            "masks:segment_mask": cudnn_attention.segment_mask,
            "masks:decoder_mask": cudnn_attention.decoder_mask,
        },
    ),
    "heads": Kernel(
        (),  # It calls the formulas, so it holds for edited ones too.
        {
            "layers.attention:split_heads": gpu_attention.split_heads,
            "layers.attention:join_heads": gpu_attention.join_heads,
        },
    ),
    "products": Kernel(
        ("layers.linear", "layers.embeddings"),
        {
            "layers.linear:product": products.product,
            "layers.linear:affine": products.affine,
            "layers.embeddings:Projection.logits": products.logits,
            "layers.embeddings:rows": products.rows,
        },
    ),
    "norm": Kernel(
        ("layers.basic",),
        {
            "layers.basic:rms_norm": norm.rms_norm,
            "layers.basic:layer_norm": norm.layer_norm,
        },
    ),
    "dropout": Kernel(
        ("layers.basic",), {"layers.basic:_random_bits": dropout.random_bits}, partitions=True
    ),
    "scatters": Kernel(
        ("layers.cache", "search.rules"),
        {"layers.cache:write": scatters.write, "search.rules:_counts": scatters.counts},
    ),
    "loss": Kernel(
        ("losses", "layers.linear", "layers.embeddings"),
        {"losses:cross_entropy": loss.cross_entropy},
        partitions=True,
    ),
    "muon": Kernel(
        ("training.optimizer",),
        {
            "training.optimizer:_matmul": muon.matmul,
            "training.optimizer:_for_each_matrix": muon.for_each_matrix,
        },
        only_training=True,
    ),
    "search": Kernel(
        source.SEARCH,
        {
            "search.loop:begin": padding.begin,
            "search.loop:take_step": padding.take_step,
            "search.beam:best_continuations": top_k.best_continuations,
        },
    ),
    # It is apart from "search" so that an edited search does not sort the whole vocabulary.
    "top_k": Kernel(
        ("search.ranking",),
        {
            "search.ranking:top_k": top_k.fast_top_k,
            "search.ranking:logsumexp": top_k.logsumexp,
        },
    ),
}
_INSTALLING = threading.Lock()


def install(training: bool) -> None:
    """Wraps the functions of each kernel that is valid now, unless they are wrapped already."""
    with _INSTALLING:
        for name, kernel in KERNELS.items():
            if kernels.enabled() and (training or not kernel.only_training) and is_valid(name):
                for target, fast in kernel.functions.items():
                    _wrap(name, target, fast)


def is_valid(name: str) -> bool:
    """Whether the formulas of a kernel are those that it was tested against."""
    if edited := source.edited(KERNELS[name].modules):
        _warn_once(name, edited[0])
    return not edited


def _wrap(name: str, target: str, fast: Callable[..., Any]) -> None:
    module, _, path = target.partition(":")
    owner_path, _, attribute = path.rpartition(".")
    owner = pkgutil.resolve_name(f"transformer.{module}:{owner_path}")
    formula = getattr(owner, attribute)
    if hasattr(formula, "kernel"):
        return

    @functools.wraps(formula)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        applies = KERNELS[name].partitions or not _is_on_explicit_mesh(args)
        # The check is repeated, since a function may be replaced at any time.
        if applies and kernels.enabled() and is_valid(name):
            return fast(formula, *args, **kwargs)
        return formula(*args, **kwargs)

    vars(dispatch)["kernel"] = name
    setattr(owner, attribute, dispatch)


def _is_on_explicit_mesh(arguments: tuple[Any, ...]) -> bool:
    arrays = [x for x in jax.tree.leaves(arguments) if isinstance(x, jax.Array)]
    return partitioning.sharding((), *arrays) is not None


@functools.cache
def _warn_once(name: str, module: str) -> None:
    log.warning("The %s kernel is off, since %s is edited. The plain code runs.", name, module)
