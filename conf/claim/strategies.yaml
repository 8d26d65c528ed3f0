order: 15
says: Dividing the net among devices changes nothing that it computes
source: section 3.2
published: No figure
data: imagenette
stand_in: true
keys: experiment=ablations train.epochs=1 precision=fp64 device=cpu
runs:
  single: {title: single}
  split: {title: split, keys: parallel=split}
  data: {title: data, keys: parallel=data}
  hybrid: {title: hybrid, keys: parallel=hybrid}
  pipeline: {title: pipeline, keys: parallel=pipeline}
rule: {kind: agreement, at_most: 1.0e-9}
seeds: 1
note: >-
  split is the paper's model parallelism. The paper takes this claim for granted. The runs are in
  fp64 on the CPU, where rounding stays small enough for any real difference to show.
