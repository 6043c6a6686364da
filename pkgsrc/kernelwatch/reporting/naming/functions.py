"""Which of a library's functions a line of code calls, and which functions are akin.

Changes of one function, or of one family of them, are reported together. A reader also searches by
a function's full name, and by the names of the modules that are built on it.
"""

from __future__ import annotations

import functools
import re

_FULL_PREFIXES = {  # by the name of a module or a variable, as the benchmarks write it
    "F": "torch.nn.functional",
    "nn": "torch.nn",
    "np": "numpy",
    "sp": "scipy.sparse",
    "csgraph": "scipy.sparse.csgraph",
    "rng": "numpy.random.Generator",
    "model": "torch.nn.Module",
    "optimizer": "torch.optim.Optimizer",
    "Tensor": "torch.Tensor",
}
_PACKAGES = ("torch", "numpy", "scipy", "dgl", "tunedops", "torch_geometric", "copy")
_OPERATORS = {" @ ": "matmul", " + ": "add", "[": "__getitem__"}
_TRAITS = re.compile(
    r"(?<![a-z0-9])(bfloat16|float16|float64|tf32|int32|coo|csr|csc|bsr|bsc)(?![a-z0-9])"
)
LAYOUTS = frozenset({"coo", "csr", "csc", "bsr", "bsc"})
FLOAT_TYPES = frozenset({"bfloat16", "float16", "float64", "tf32"})  # float32 goes without saying

# The members of each run the same few kernels, so one change in torch tends to move them all. They
# are matched against the last part of a function's name, and against an operator's.
_FAMILIES = {
    "matrix products": r".*(add|b)mm|mm|(add)?mv|matmul|(bi)?linear|einsum|tensordot",
    "convolutions": r".*convolution.*|.*conv(_transpose)?[123]d.*",
    "attention functions": r".*scaled_dot_product.*|multi_head_attention_forward",
    "recurrent layers": r"(mkldnn_)?(lstm|gru|rnn)(_\w+)?",
    "dropout functions": r".*dropout.*|bernoulli",
    "ELU activations": r"[sc]?elu",
    "functions that draw exponential numbers": r"exponential|gumbel_softmax|multinomial",
    "softmax functions": r"(log_)?softmax(_backward_data)?|softmin|cross_entropy",
    "norms and distances": r"(.*vector_)?norm|normalize|pairwise_distance|cosine_similarity",
    "batch normalisations": r"(native_)?(batch|instance)_norm.*",
    "max poolings": r"(adaptive_)?max_pool[123]d.*",
    "average poolings": r"(adaptive_)?avg_pool[123]d.*",
    "scatter functions": r"scatter(_add|_reduce)?|global_(mean|max|add)_pool",
    "sums and means": r"(nan)?(sum|mean)",
    "variances": r"(var|std)(_mean)?",
    "minima and maxima": r"(a|arg)?(min|max)|aminmax",
    "exponentials and logarithms": r"exp(2|m1)?|log(2|10|1p)?",
    "trigonometric functions": r"a?(sin|cos|tan)h?|atan2",
    "comparisons": r"eq|ne|lt|le|gt|ge",
    "normal random numbers": r"randn(_like)?|normal",
    "sorting functions": r"(arg|m)?sort|unique2?",
}
_FAMILY_PATTERNS = {family: re.compile(pattern) for family, pattern in _FAMILIES.items()}


def called_by(code: str, library: str = "torch") -> str:
    """The full name of the first function in it, such as "torch.nn.functional.dropout".

    A method or an operator is put down to the module `library`, and in torch to a tensor. The name
    is empty where the code calls nothing.
    """
    owner = "torch.Tensor" if library == "torch" else library
    match = re.search(r"[A-Za-z_][\w.]*(?=\()", code) or re.fullmatch(r"\w+(\.\w+)+", code)
    if not match:
        method = next((name for sign, name in _OPERATORS.items() if sign in code), None)
        return f"{owner}.{method}" if method else ""
    first, _, rest = match[0].partition(".")
    if first in _FULL_PREFIXES and rest:
        return f"{_FULL_PREFIXES[first]}.{rest}"
    is_a_method = rest or code[: match.start()].endswith(".")
    if first in _PACKAGES or first[0].isupper() or not is_a_method:
        return match[0]
    return f"{owner}.{match[0].rpartition('.')[2]}"


def base_name(function: str) -> str:
    """It is "gather" for torch.gather, Tensor.gather and the operator aten::gather alike."""
    name = function.removesuffix(".step")  # an optimizer goes by its class
    return re.split(r"\.|::", name)[-1].strip("_").lower()


@functools.cache
def family(function: str) -> str:
    """Such as "matrix products", of a function or an operator. Empty for most."""
    if function.startswith(("torch.optim.", "Optimizer.step#")):
        return "optimizers"
    name = base_name(function)
    for label, pattern in _FAMILY_PATTERNS.items():
        if pattern.fullmatch(name):
            return label
    return ""


def traits(text: str) -> frozenset[str]:
    """The dtypes and sparse layouts that it names."""
    return frozenset(_TRAITS.findall(text.lower()))


def other_names(function: str) -> list[str]:
    """Under which a reader may know it: as a function and not a method, or as a module."""
    owner, _, name = function.rpartition(".")
    if name == "__getitem__":
        return ["indexing"]
    if name == "step":
        return ["optimizer"]
    if owner == "torch.Tensor":
        return [f"torch.{name}"]
    if owner == "torch":
        return [f"torch.Tensor.{name}"]
    if owner == "torch.nn.functional":
        return [f"F.{name}", f"torch.nn.{name.title().replace('_', '')}"]
    return []
