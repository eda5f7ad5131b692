"""Running passes on Dask: the scheduler, the fixed reduction tree, and what blocks keep between passes."""
