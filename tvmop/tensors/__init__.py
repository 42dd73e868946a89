"""The language of whole tensors: stages over index spaces, their derivatives, and the bridge to `te` and `topi`."""
