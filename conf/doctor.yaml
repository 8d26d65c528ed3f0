defaults:
  - command
  - _self_
  - data: folder  # for data.cache_dir

timeout: 120  # seconds for each check that starts processes
