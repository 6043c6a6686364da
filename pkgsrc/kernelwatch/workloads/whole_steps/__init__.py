"""Whole training steps of PyG models, in each way that PyG and tunedops offer to run them."""
