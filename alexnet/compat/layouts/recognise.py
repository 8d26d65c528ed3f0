"""The released way in to `alexnet.data.sources`."""

import logging
from pathlib import Path

from alexnet.compat.layouts.survey import Survey
from alexnet.data.source import Source
from alexnet.data.sources.containers.listing import Listing
from alexnet.data.sources.places import Request
from alexnet.data.sources.plan import make_plan


def recognise(root: Path, survey: Survey, *, imagenet: bool = False) -> Source:
    return _source(Listing(survey), Request(root.absolute(), imagenet=imagenet))


def _shards(train: list[Path], val: list[Path], stated: list[str] | None, imagenet: bool) -> Source:
    train, val = ([each.absolute() for each in files] for files in (train, val))
    request = Request((train + val)[0], imagenet=imagenet, train=train, val=val, classes=stated)
    return _source(Listing(Survey()), request)


def _source(listing: Listing, request: Request) -> Source:
    plan = make_plan(listing, request)
    for warning in plan.warnings:
        logging.getLogger(__name__).warning(warning)
    return plan.source
