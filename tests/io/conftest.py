import uuid

import fsspec
import pytest


@pytest.fixture
def bucket():
    """An empty folder on a filesystem that is not the local one."""
    name = f"/bucket-{uuid.uuid4().hex}"
    yield f"memory:/{name}"
    if (store := fsspec.filesystem("memory")).exists(name):
        store.rm(name, recursive=True)
