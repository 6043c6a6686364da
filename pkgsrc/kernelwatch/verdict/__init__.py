"""Conclusions drawn from stored results."""
