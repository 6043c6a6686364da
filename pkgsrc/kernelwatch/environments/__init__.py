"""Makes and caches the Python environments in which releases and commits are measured."""
