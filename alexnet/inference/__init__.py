"""What to do with a trained net: score it, classify with it, export it and look inside it."""
