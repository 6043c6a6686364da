"""The experiments behind the docs' figures about kernelwatch itself.

They are no part of the wheel. In a checkout, `.venv/bin/python -m calibration --help` lists them.
"""
