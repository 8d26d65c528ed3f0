"""The cache of resized images."""
