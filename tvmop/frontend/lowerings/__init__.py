"""What NumPy's and SciPy's functions mean on symbolic arrays. Importing this fills the table, and puts it to use.

To add a function, give it a `@lowers` in the module of its family, and a case in tests/numpy_cases.py.
"""

from tvmop.frontend import assertions
from tvmop.frontend.lowerings import (  # noqa: F401
    builtins,
    creation,
    elementwise,
    filters,
    joining,
    methods,
    ordering,
    products,
    reductions,
    shapes,
    special,
    statistics,
    table,
    ufuncs,
    writing,
)
from tvmop.ir.scalars.vocabulary import ARRAYS

ARRAYS.symbolic, ARRAYS.function, ARRAYS.ufunc = creation.symbolic, table.call, ufuncs.call
ARRAYS.attribute, ARRAYS.getitem, ARRAYS.setitem = methods.attribute, methods.getitem, methods.setitem
ARRAYS.assumed = assertions.assumed
