"""Graph layers on the operators: PyG's after `accelerate`, and what ours share with them."""
