# The authors' four-layer net with the LRN, layers-conv-local-11pct.cfg. Its local3 is also wider.
defaults: [cifar_local, _self_]

name: cifar_local_lrn
layers:
  conv1: {lrn_after_pool: true}
  local3: {width: 64}

normalisation: true
lrn_size: 9
lrn_alpha: 1.1111111111e-4  # 0.001 / 9
