"""The released way in to `alexnet.data.sources`."""

from pathlib import Path

from alexnet.data.source import Source
from alexnet.data.sources.listing import Listing
from alexnet.data.sources.places import Request
from alexnet.data.sources.plan import make_plan
from alexnet.data.survey import Survey


def recognise(root: Path, survey: Survey, *, imagenet: bool = False) -> Source:
    return make_plan(Listing(survey), Request(root.absolute(), imagenet=imagenet)).source


def _shards(train: list[Path], val: list[Path], stated: list[str] | None, imagenet: bool) -> Source:
    train, val = ([each.absolute() for each in files] for files in (train, val))
    request = Request((train + val)[0], imagenet=imagenet, train=train, val=val, classes=stated)
    return make_plan(Listing(Survey()), request).source
