"""A differential fuzzer for ops over tensors: `python -m tests.fuzz --help`.

programs.py writes a random definition as Python source, in the few words of vocabulary.py. That source runs once
through tvmop, perhaps under a random schedule from schedules.py, and once on PyTorch. compare.py compares the values
and derivatives. A seed decides everything, so it is all that is needed to repeat a failure.
"""
