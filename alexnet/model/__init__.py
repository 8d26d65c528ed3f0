"""The network of section 3. Nothing here knows about processes."""
