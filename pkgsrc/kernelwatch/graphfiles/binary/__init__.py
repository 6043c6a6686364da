"""Graphs that NumPy, MATLAB and torch have saved."""
