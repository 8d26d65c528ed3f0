"""The code that a user passes to `alexnet.fit`."""
