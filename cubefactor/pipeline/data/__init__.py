"""From an array to blocks that methods can sweep: layout, memory, masking and sampling."""
