"""The points of the history: releases, commits, their stacks and their stored results."""
