"""From formulas to shared objects. Only what compiles imports tvm; a cached kernel never needs it."""
