"""Hugging Face's Parquet files."""

from alexnet.compat.layouts.recognise import _shards as parquet_source

__all__ = ["parquet_source"]
