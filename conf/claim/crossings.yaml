order: 12
says: The columns need not meet in every layer
source: section 3.2
published: No figure
data: imagenette
stand_in: true
keys: experiment=ablations
runs:
  unchanged: {title: Crossing at conv3}
  all_crossings: {title: Crossing everywhere, keys: "model.crossings=[conv2,conv3,conv4,conv5]"}
  no_crossings: {title: No crossing, keys: "model.crossings=[]"}
rule: {kind: gain, above: -1.7}
hour: train.epochs=10
figures: [3]
note: >-
  A crossing is a convolution that reads both columns, so that two devices must exchange its input. The
  authors chose conv3 by cross-validation, and published no errors for other choices. The margin is ours:
  their choice should lose less than the 1.7 points that they gained by the second column. More
  crossings also mean more weights.
