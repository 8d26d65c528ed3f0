"""WebDataset shards."""

from alexnet.compat.layouts.recognise import _shards as webdataset_source

__all__ = ["webdataset_source"]
