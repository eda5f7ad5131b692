"""From settings to a sampler for NBMF, and the budget and ledger of a QPU."""
