"""Supervised training of a pre-trained stack: heads, solvers and committees."""
