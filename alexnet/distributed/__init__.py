"""Starting ranks, the collectives between them, and what happens when one fails."""
