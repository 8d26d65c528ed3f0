"""The comparison of strategies."""
