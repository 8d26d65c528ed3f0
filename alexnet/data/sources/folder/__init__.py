"""Reading any `data.root`: its files, then its splits, then each image's label."""
