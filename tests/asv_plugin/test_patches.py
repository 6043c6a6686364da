"""These fail when asv no longer has what a patch leans on, or when a use is not listed."""

import ast
import inspect
import pkgutil
import re

import pytest
from support.projects import ROOT

from kernelwatch.asv_plugin import patches

PACKAGE = ROOT / "pkgsrc/kernelwatch"


@pytest.mark.parametrize("patch", patches.PATCHES, ids=lambda patch: patch.target)
def test_asv_has_each_target_and_passes_what_its_wrapper_names(patch):
    owner, name = patches.owner_and_name(patch.target)
    theirs = inspect.signature(getattr(owner, name)).parameters
    _, *ours = inspect.signature(patch.wrapper).parameters.values()
    named = [p for p in ours if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert len(named) <= len(theirs)
    assert {p.name for p in named if p.default is not p.empty} <= set(theirs)


@pytest.mark.parametrize("internal", patches.INTERNALS, ids=lambda internal: internal.name)
def test_asv_has_each_internal(internal):
    owner = pkgutil.resolve_name(internal.owner)
    assert hasattr(owner, internal.name) or re.search(
        rf"self\.{internal.name}\b", inspect.getsource(owner)
    )


def test_private_attributes_are_listed_and_used_in_the_plugin_alone():
    listed = {internal.name for internal in patches.INTERNALS} | {"_replace", "_exit"}  # Python's
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text()
        in_plugin = path.parent.name == "asv_plugin" or path.name == "asv_benchmarks.py"
        if not in_plugin and not re.search(r"^\s*(from|import) asv", source, re.M):
            continue
        attributes = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Attribute)]
        own = set(re.findall(r"(?:def |^    )(_\w+)[(:]", source, re.M))
        own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        private = {node.attr for node in attributes if re.match("_[a-z]", node.attr)} - own
        assert private <= (listed if in_plugin else set()), path
