"""What only users' code needs: long runs, its workers, its lines and its outputs."""
