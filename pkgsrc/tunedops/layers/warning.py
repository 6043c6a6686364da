"""The warning for what `accelerate` cannot serve. It stands apart, since it must not need PyG."""


class LeftToPyGWarning(UserWarning):
    """A layer gives PyG's result at PyG's speed."""
