"""The plan of a pack in words, as it is shown before the pack is made."""

from alexnet.data.catalogue import Catalogue
from alexnet.data.classes import display_name
from alexnet.data.sources.plan import Plan

_MOST_UNUSED = 12


def describe_plan(plan: Plan, catalogue: Catalogue, holdout: float) -> list[str]:
    classes = catalogue.classes
    counts, lines = (
        catalogue.counts,
        [f"Classes: {len(classes):,}, such as {', '.join(map(display_name, classes[:3]))}"],
    )
    if counts["train"]:
        lines.append(f"Training: {counts['train']:,} images {plan.lines.get('train', '')}")
    where = plan.lines.get("val", "")
    if catalogue.held_out:
        where = f"held out, {100 * holdout:g}% of each class"
        where += "" if counts["train"] else f", {plan.lines.get('train', '')}"
    lines.append(f"Validation: {counts['val']:,} images {where}")
    if untrained := catalogue.untrained:
        lines.append(
            f"Validation is cut to the training classes, which leaves out {untrained.total():,} "
            f"images of {len(untrained):,} other classes"
        )
    if unused := plan.unused:
        more = f", and {len(unused) - _MOST_UNUSED:,} more" if len(unused) > _MOST_UNUSED else ""
        lines.append(f"Not used: {', '.join(unused[:_MOST_UNUSED])}{more}")
    return [line.strip() for line in lines]
