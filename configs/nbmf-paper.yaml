# Golden and O'Malley's setting, on a classical annealer: rank 35, a random start, then one forward
# iteration of 1,000 reads and fourteen reverse ones of 240. Their data are the 2,429 CBCL training faces:
#   cubefactor run configs/nbmf-paper.yaml --set input=FOLDER_OF_FACES
# Their r = 0.45 belongs to the D-Wave 2000Q, so the sampler's own calibrated r is used.
job: nbmf
input: ../faces
output: ../demo/nbmf-paper
k: 35
sampler: anneal
mode: reverse
init: random
forward_reads: 1000
reads: 240
reversal_time: 10
max_iter: 15
tol: 0
