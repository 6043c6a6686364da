"""Small models that between them make the calls of everyday training. They are not installed.

`kernelwatch record --to-end -- -m models` adds their calls to calls.txt. Each module has a list of
`Example`s, and each of those takes a step in float32 and another under bfloat16 autocast.
"""
