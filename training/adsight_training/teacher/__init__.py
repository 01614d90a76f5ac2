"""Labels the training ads that lack labels, from the frozen SigLIP tower's features."""
