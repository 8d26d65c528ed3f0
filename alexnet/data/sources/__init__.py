"""From whatever lies under `data.root` to labelled images. Start with plan.py.

containers/   list folders, archives and Parquet files as one tree
tables/       read the files that name images or classes, Kaggle's and the devkit's too
places.py     finds each split's folders, by the `data` keys or by split_folders.py
labels/       a file for each source of labels, which cross_checks.py compares
parts.py      says which images train and which validate
omissions.py  warns of what was left out or taken in
"""
