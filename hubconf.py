"""The presets for `torch.hub.load`. They take `alexnet.build`'s arguments, and are untrained."""

dependencies = ["torch", "omegaconf"]


def _entry(preset: str):
    def entry(**arguments):
        from alexnet import build

        return build(preset, **arguments)

    entry.__doc__ = f"AlexNet as conf/model/{preset}.yaml describes it, newly initialised."
    return entry


original, paper, half, conv6, tiny = map(_entry, ("original", "paper", "half", "conv6", "tiny"))
small, caffe, torchvision = map(_entry, ("small", "caffe", "torchvision"))
