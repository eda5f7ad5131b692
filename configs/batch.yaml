# Every scene that matches, each to its own folder, with summary.csv and index.html beside them.
# Run it again, from cron say, and only new or changed scenes are fitted.
job: unmix
input:
  - ../demo/*.hdr
  - ../demo/incoming/**/*.tif
output: ../demo/batch
k: 5
memory_limit: 4GB
