"""From the ratios that rings have measured to a time for each point: see `pairings.py`."""
