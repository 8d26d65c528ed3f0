"""The sources of labels, a file each, with one function: `read(split) -> list[LabelSource]`.

precedence.py says how they combine, and caffe.py how Caffe's lists differ from other tables.
"""
