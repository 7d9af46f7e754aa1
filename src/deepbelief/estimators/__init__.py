"""The scikit-learn estimators: validation, preprocessing and composition."""
