"""Clocks, memory, error and hardware. Runs in every stack: Python 3.8+, torch 1.7.1+.

The host uses the modules that do not import torch, such as `record`, `libraries` and `settings`.
"""
