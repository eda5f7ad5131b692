"""Blocks, the iteration loop, checkpoints, the jobs, their settings and clusters."""
