"""The language of formulas: symbolic values, the scalar graph that they build, and its derivatives."""
