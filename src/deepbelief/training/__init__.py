"""Pre-training, fine-tuning, boosting and likelihood estimation, all driven by one epoch loop."""
