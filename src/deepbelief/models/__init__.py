"""The mathematics, on plain records of tensors: units, layers, networks and likelihoods."""
