"""The answer of `kernelwatch check`: its sentences, for the terminal, Markdown and JUnit."""
