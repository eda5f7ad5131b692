# NBMF on a D-Wave QPU, which costs money. The token comes from DWAVE_API_TOKEN or `dwave setup`, never from here.
# The job states its estimate first, and stops at the budget. This path has not met real hardware.
job: nbmf
input: ../demo/scene.hdr
window: [0, 0, 8, 8]
output: ../demo/dwave
k: 8
sampler: dwave
qpu_budget: 5  # seconds of access time, over all attempts
reads: 20
reversal_distance: 0.45
reversal_time: 10
max_iter: 3
