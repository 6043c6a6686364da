"""Seeing the calls of a user's command, in steps that are not timed.

`interception.py` sees those of torch's public functions, and `sites.py` tells where each stands.
`costs.py` and `leaks.py` lay a profile over them, `numbers.py` notes what goes in and comes out,
and `capture.py` waits for one call of any library. `recording.py` notes them all for a table, when
`every_call.py` asks for that.
"""
