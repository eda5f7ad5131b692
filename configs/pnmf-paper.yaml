# Robila and Maciak's setting: 50 rounds from a random start, with abundances that sum to one.
# Add `--set method=papnmf` for their projected gradient method.
job: nmf
input: ../demo/scene.hdr
output: ../demo/pnmf
k: 5
method: pnmf
init: random
sum_to_one: true
step_size: 0.001
max_iter: 50
tol: 0
