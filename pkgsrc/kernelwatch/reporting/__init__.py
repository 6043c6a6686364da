"""Numbers, names and verdicts for people: the terminal, Markdown and JUnit."""
