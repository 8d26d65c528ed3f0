"""Section 5, details of learning, and all that keeps a long run safe."""
