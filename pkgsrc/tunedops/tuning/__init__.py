"""The parameters of a plan's passes: decided by rules or measured, and made into a schedule."""
