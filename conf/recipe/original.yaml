# The authors' ILSVRC-2012 run.
name: original
optimizer: sgd  # or adamw, which needs a lower lr and a higher weight_decay: see modern.yaml
lr: 0.01
bias_lr: 0.02  # constant, and for sgd only; null gives the biases the weights' rate
lower_layers_rate: 1.0  # multiplies the rates of every layer below fc8; 0 freezes them
momentum: 0.9  # for adamw, the first beta
rate_in_velocity: true  # false is torch.optim.SGD's rule, in which a new rate acts at once
weight_decay: 0.0005
decay_multipliers: null  # a list multiplies it, with a number for each layer that has weights
decay_biases: false

# true multiplies the rates by train.batch_size / 128, reached over a linear warm-up.
scale_lr: false
warmup: false  # true has the warm-up without scale_lr too
warmup_epochs: 5  # stretches like the milestones below

crops: true  # false takes the centre
mirrors: true
colour_noise: 0.1  # standard deviation of the draws; 0 turns it off
colour_divisor: 1.1  # divides the centred image while the noise is on
dropout_masks: true  # false drops nothing, and trains the net scaled as it is in evaluation
label_smoothing: 0.0  # the share of each target that is spread over all classes
mixup: 0.0  # α of the Beta(α, α) draw by which pairs of images are blended; 0 turns it off

# Milestones count epochs of a run of this length, and stretch to train.epochs.
epochs: 91
schedule: steps  # cosine lowers the rate along half a cosine, in place of lr_drops
lr_drops: [25, 51, 79]  # the weights' rate is divided by 10
colour_noise_off: 67
conv1_slowed: 67  # its weights' rate becomes a thousandth of the first
conv1_frozen: 72

# Or divide the rate when the validation error has not fallen for `patience` epochs.
plateau:
  drops: 0
  patience: 3
  min_gain: 0.1  # points of top-1 error that count as a fall
