"""The mathematics, on plain records of tensors. Imports nothing from the rest of the package."""
