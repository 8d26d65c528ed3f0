"""The first release's names, as aliases. A module here also imports as `alexnet.parallel.NAME`."""
