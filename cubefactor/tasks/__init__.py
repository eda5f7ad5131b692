"""What runs on one block: arrays in, arrays out. No Dask, xarray or files."""
