"""What a side runs to serve the engine: its worker, and asv's benchmarks as cases."""
