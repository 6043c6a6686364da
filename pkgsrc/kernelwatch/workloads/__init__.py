"""What is measured. Runs in every stack: Python 3.8+, torch 1.7.1+."""
