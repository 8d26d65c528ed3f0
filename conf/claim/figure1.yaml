order: 2
says: ReLU reaches 25% training error several times as fast as tanh
source: figure 1
published: 6 times as fast
data: cifar10
stand_in: true
keys: experiment=cifar_figure1 data.val_per_class=10  # only the training error counts
images: [50000, 100]
runs:
  relu-0.001: {title: "ReLU, rate 0.001", keys: train.epochs=12 recipe.lr=0.001 recipe.bias_lr=0.002}
  relu-0.002: {title: "ReLU, rate 0.002", keys: train.epochs=12 recipe.lr=0.002 recipe.bias_lr=0.004}
  relu-0.004: {title: "ReLU, rate 0.004", keys: train.epochs=12 recipe.lr=0.004 recipe.bias_lr=0.008}
  tanh-0.004: {title: "tanh, rate 0.004", keys: ablation=tanh train.epochs=25 recipe.lr=0.004 recipe.bias_lr=0.008}
  tanh-0.008: {title: "tanh, rate 0.008", keys: ablation=tanh train.epochs=25 recipe.lr=0.008 recipe.bias_lr=0.016}
  tanh-0.016: {title: "tanh, rate 0.016", keys: ablation=tanh train.epochs=25 recipe.lr=0.016 recipe.bias_lr=0.032}
rule: {kind: speed_up, fast: relu, slow: tanh, training_error: 25, at_least: 5}
seeds: 1
hour: train.epochs=2
note: >-
  The net of figure 1, its tanh and its learning rates are in none of the authors' files. Ours is their
  four-layer net of section 3.3, with no regularisation. It can show whether ReLU is faster in that net.
  It cannot refute the factor of 6, since the paper says that the effect varies with the architecture.
  Each activation gets the best of three learning rates, chosen by the training error alone. That error
  is the mean over an epoch's batches, and the table interpolates between two epochs.
