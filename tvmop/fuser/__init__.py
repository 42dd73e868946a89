"""Turns a program into the kernels that are quickest for one class of calls on the CPU. See docs/architecture.md.

specialising   the program with what is known of its sizes, and with its longest leading axis as an axis of its own
gathers        scatters along shifts, strides and windows become gathers
unrolling      short axes are written out
inlining       which tensors are computed again where they are read
digits         axes that are divided become several
merging        stages over the same axes become one pass
sharing        passes that cannot be one still do their costly work once
tiling         passes that share an axis go along it a tile at a time, so that what lies between them is never whole
masks          tiles skip the columns that a causal or banded mask leaves out
lanes          each pass gets the axis for its lanes
layouts        each tensor gets the order in memory that suits those
pipeline       all of that, in order
"""
