"""The keys of a run that its other settings leave unused."""

from alexnet.launch.environment import rank_from_environment
from alexnet.training.config import RunConfig


def unused_keys(*runs: RunConfig) -> dict[str, str]:
    """The keys that none of these runs reads, each with the reason."""
    first, *others = map(_unused_in, runs)
    return {key: reason for key, reason in first.items() if all(key in each for each in others)}


def _unused_in(run: RunConfig) -> dict[str, str]:
    recipe, model, parallel = run.recipe, run.model, run.parallel
    is_alone = parallel.name == "auto" and not parallel.world_size and not rank_from_environment()
    past_the_end = (
        f"it lies past recipe.epochs={recipe.epochs}, on whose scale the milestones are counted"
    )
    rules: list[tuple[object, str, str]] = [  # when, which keys, and why
        (max(recipe.lr_drops, default=0) > recipe.epochs, "recipe.lr_drops", past_the_end),
        *(
            ((getattr(recipe, key) or 0) > recipe.epochs, f"recipe.{key}", past_the_end)
            for key in ("colour_noise_off", "conv1_slowed", "conv1_frozen")
        ),
        (recipe.schedule == "cosine", "recipe.lr_drops", "recipe.schedule is cosine"),
        (
            recipe.optimizer != "sgd",
            "recipe.bias_lr recipe.rate_in_velocity",
            f"recipe.optimizer is {recipe.optimizer}",
        ),
        (recipe.scale_lr, "recipe.warmup", "recipe.scale_lr always warms up"),
        (not (recipe.warmup or recipe.scale_lr), "recipe.warmup_epochs", "recipe.warmup is false"),
        (
            not recipe.plateau.drops,
            "recipe.plateau.patience recipe.plateau.min_gain",
            "recipe.plateau.drops is 0",
        ),
        (
            not recipe.weight_decay,
            "recipe.decay_biases recipe.decay_multipliers",
            "recipe.weight_decay is 0",
        ),
        (
            not recipe.colour_noise,
            "recipe.colour_divisor recipe.colour_noise_off",
            "recipe.colour_noise is 0",
        ),
        (run.data.classes, "data.max_classes", "data.classes takes its place"),
        (not run.train.save, "train.checkpoint_minutes", "train.save is false"),
        (model.layers, "train.compile", "it compiles only AlexNet's norms"),
        (not model.dropout, "recipe.dropout_masks", "model.dropout is 0"),
        (
            parallel.name not in ("pipeline", "auto"),
            "parallel.cut parallel.micro_batches",
            "only parallel=pipeline has stages",
        ),
        (
            parallel.name == "single" or parallel.world_size == 1 or is_alone,
            "parallel.link",
            "a single rank sends nothing",
        ),
    ]
    unused = {key: reason for applies, keys, reason in rules if applies for key in keys.split()}
    return unused | model.unused_keys()
