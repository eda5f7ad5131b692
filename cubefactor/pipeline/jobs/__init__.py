"""From settings and files to a published result: configuration, clusters, batches, locks and outputs."""
