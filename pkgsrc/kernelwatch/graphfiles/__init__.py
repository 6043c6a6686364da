"""Reading the user's graph files. docs/graphs.md lists the formats and the rules."""
