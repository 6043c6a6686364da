"""Result files, checks and bundles as data: reading, writing, merging and quarantine."""
