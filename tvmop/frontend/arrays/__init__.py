"""How arrays behave inside a definition: as NumPy's do. tvmop.frontend.lowerings has the functions on them.

sizes        sizes and slice bounds, in their simplest form
elements     reading an array's elements, and making an array from a rule for them
views        arrays that share memory, so that a write to one reaches the others
indexing     x[key]
assignment   x[key] = value, and np.add.at
selections   x[mask], whose length only a call knows
known        arrays whose values are known while the op is traced
"""
