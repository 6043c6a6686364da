"""Clocks, memory, error and hardware. Runs in every stack: Python 3.8+, torch 1.7.1+.

`record`, `hardware` and `settings` do not import torch, so the host uses them too.
"""
