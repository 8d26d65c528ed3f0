"""Layouts -> catalogue -> pack -> batches -> augmentation."""
