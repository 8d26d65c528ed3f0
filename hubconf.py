"""The presets for `torch.hub.load`. They take `alexnet.build`'s arguments."""

dependencies = ["torch", "omegaconf"]


def _entry(preset: str):
    def entry(**arguments):
        from alexnet import build

        return build(preset, **arguments)

    entry.__doc__ = f"AlexNet as conf/model/{preset}.yaml describes it, newly initialised."
    return entry


original, paper, half, conv6, tiny = map(_entry, ("original", "paper", "half", "conv6", "tiny"))
small, caffe = map(_entry, ("small", "caffe"))


def torchvision(pretrained: bool = False, **arguments):
    """torchvision's alexnet. `pretrained=True`, which goes alone, gives its ImageNet weights.

    It takes images on the 0–255 scale minus the mean, as `alexnet.Classifier.transform` makes them.
    """
    from alexnet import build, load

    return load("torchvision", **arguments) if pretrained else build("torchvision", **arguments)
