"""Measuring models, comparing training methods, and reproducing the papers."""
