"""Benchmarks. Each sets cubefactor beside a peer or a physical limit in the same run, and prints Markdown."""
