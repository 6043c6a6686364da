"""A history's configuration: its releases, commits, graphs and prices, and the starter."""
