"""Samplers: each proposes binary codes for a batch of column QUBOs. `base.Sampler` is their interface."""
