"""Calling ops over whole tensors: their shapes, and the steps that a call takes on any target."""
