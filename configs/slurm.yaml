# Workers from Slurm. Input and output must be on a filesystem that the nodes share, or in an object store.
job: unmix
input: ../demo/scene.hdr
output: ../demo/slurm
k: 5
jobqueue: slurm
workers: 1
jobqueue_options:  # those of dask_jobqueue.SLURMCluster
  cores: 2
  processes: 1
  memory: 4GB
  walltime: "01:00:00"
  # The scheduler listens on loopback, so only this node can join. Name the cluster's network to use the others:
  # interface: ib0
