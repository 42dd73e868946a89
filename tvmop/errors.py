"""The errors that are particular to tvmop. Bad arguments raise Python's own TypeError and ValueError."""


class DefinitionError(TypeError, ValueError):
    """An op's definition cannot be traced or differentiated."""


class GradientError(ValueError):
    """A gradient disagrees with finite differences."""


class BuildError(RuntimeError):
    """A library cannot be compiled or linked."""


class LibraryError(OSError):
    """A built library is damaged, or does not fit this machine."""
