"""The 2012 AlexNet."""
