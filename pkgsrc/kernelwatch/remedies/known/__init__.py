"""The remedies. Each module has a function `offers(script)`, and nothing else lists them."""

from __future__ import annotations

import importlib
import pkgutil

from kernelwatch.remedies.remedy import Offer
from kernelwatch.remedies.script import Script


def all_offers(script: Script) -> list[Offer]:
    found: list[Offer] = []
    for module in pkgutil.iter_modules(__path__):
        found += importlib.import_module(f"{__name__}.{module.name}").offers(script)
    return found
