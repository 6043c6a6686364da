"""Takes sides and cases, and gives rings. It knows nothing of asv's loop."""
