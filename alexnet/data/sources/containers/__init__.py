"""Folders, archives, and Parquet and Arrow files, listed as one tree. Start with listing.py."""
