"""Which cases most trainings run, and in which they spend their time.

This is judgement, and no measurement. It decides only the order of findings.
"""

from __future__ import annotations

import functools
from enum import Enum, auto

from kernelwatch.reporting.names import CaseWords
from kernelwatch.reporting.naming import functions


class Prominence(Enum):
    HEAVY = auto()  # it takes most of the step of a model that has it
    EVERYDAY = auto()
    UNCOMMON = auto()


_HEAVY_FAMILIES = {"matrix products", "convolutions", "attention functions", "recurrent layers"}
# By their base names: what a usual GNN, transformer or convolutional network calls in every step.
_EVERYDAY_BY_PURPOSE = {
    "arithmetic": "add sub mul div neg square sqrt rsqrt exp log clamp where masked_fill",
    "reductions": "sum mean max amax argmax norm vector_norm cumsum sort argsort topk unique",
    "indexing": "getitem setitem index_select gather scatter_add scatter_reduce index_add",
    "copies": "cat stack chunk split clone copy contiguous reshape to float pad zeros zeros_like",
    "activations": "relu leaky_relu gelu silu sigmoid tanh softmax log_softmax dropout",
    "products": "linear matmul mm addmm bmm einsum conv1d conv2d",
    "sequences": "embedding scaled_dot_product_attention multi_head_attention_forward lstm gru",
    "normalising": "layer_norm rms_norm batch_norm group_norm normalize",
    "pooling": "max_pool2d avg_pool2d adaptive_avg_pool2d",
    "losses": "cross_entropy nll_loss mse_loss binary_cross_entropy_with_logits",
    "optimizers": "sgd adam adamw clip_grad_norm",
}
_EVERYDAY = {name for names in _EVERYDAY_BY_PURPOSE.values() for name in names.split()}


@functools.cache
def prominence_of(words: CaseWords) -> Prominence:
    """Only the table of calls aims at every function. Other cases were chosen for their use."""
    if words.is_row_of_a_table and functions.base_name(words.function) not in _EVERYDAY:
        return Prominence.UNCOMMON
    if functions.family(words.function) in _HEAVY_FAMILIES:
        return Prominence.HEAVY
    return Prominence.EVERYDAY
