"""The paper's training on two GPUs, or on two cores, in ordinary `torch.distributed`.

python examples/plain_split.py [KEY=VALUE ...]

Each of two processes holds one column of figure 2. The package supplies the images, the initial
weights, the norms and the seeded random numbers, so the losses are those of `parallel=split`.
Keys can change the data, the sizes and the rates, but not the layers or the rules below.
"""

import sys
import tempfile

import torch
import torch.distributed as dist
import torch.nn.functional as F

import alexnet
from alexnet.data import augment
from alexnet.data.dataset import open_dataset
from alexnet.data.loader import load_batches, stacked
from alexnet.data.sampling import Sampler
from alexnet.model.initialisation import initial_weights
from alexnet.model.normalisation import local_response_norm, spatial_norm
from alexnet.parallel.dropout import Mask
from alexnet.training.schedule import Schedule


class BothColumns(torch.autograd.Function):
    """Section 3.2: the GPUs communicate only in certain layers."""

    @staticmethod
    def forward(ctx, own):
        columns = [torch.empty_like(own := own.contiguous()) for _ in range(2)]
        dist.all_gather(columns, own)
        return torch.cat(columns, dim=1)

    @staticmethod
    def backward(ctx, gradient):
        # Both columns have read our activations, so their gradient is the sum of both columns'.
        dist.all_reduce(total := gradient.clone(memory_format=torch.contiguous_format))
        return total.chunk(2, dim=1)[dist.get_rank()]


def logits_of(x, w, model, dropout):
    """Section 3.5, for one column. `w` has that column's half of each layer's weights."""

    def layer(name, x, **options):
        compute = F.conv2d if name.startswith("conv") else F.linear
        return compute(x, w[f"{name}.weight"], w[f"{name}.bias"], **options)

    x = layer("conv1", F.pad(x, (0, model.overhang) * 2), stride=4)
    x = F.max_pool2d(local_response_norm(x, model.lrn_alpha, columns=1), 3, 2).relu()
    x = local_response_norm(layer("conv2", x, padding=2).relu(), model.lrn_alpha, columns=1)
    x = F.max_pool2d(spatial_norm(x, model.spatial_alpha), 3, 2)
    x = layer("conv3", BothColumns.apply(x), padding=1).relu()
    x = layer("conv4", x, padding=1).relu()
    x = F.max_pool2d(layer("conv5", x, padding=1).relu(), 3, 2).flatten(1)
    x = dropout("fc6", layer("fc6", BothColumns.apply(x)).relu())
    x = dropout("fc7", layer("fc7", BothColumns.apply(x)).relu())
    # Each column's units give a part of every logit. Only our own part needs a gradient here.
    own = F.linear(x, w["fc8.weight"])
    dist.all_reduce(total := own.detach().clone())
    return total + (own - own.detach()) + w["fc8.bias"]


def train(rank, config, meeting_place):
    on_gpus = config.device != "cpu" and torch.cuda.device_count() > 1
    device = torch.device("cuda", rank) if on_gpus else torch.device("cpu")
    torch.cuda.set_device(device) if on_gpus else torch.set_num_threads(1)
    dist.init_process_group("nccl" if on_gpus else "gloo", meeting_place, rank=rank, world_size=2)
    model, recipe, size, seed = config.model, config.recipe, config.train.batch_size, config.seed
    to = device, torch.float64 if config.precision == "fp64" else torch.float32

    # A column has half of each layer's outputs. Of fc8 it has half the inputs, and all the biases.
    data, w = open_dataset(config.data, model.image_size), {}
    for name, whole in initial_weights(model, data.classes, seed).items():
        own = whole if name == "fc8.bias" else whole.chunk(2, int(name == "fc8.weight"))[rank]
        w[name] = own.to(*to, copy=True).requires_grad_()
    velocity = {name: torch.zeros_like(each) for name, each in w.items()}

    sampler = Sampler(seed, len(data.train), size, model.image_size, model.crop_size, True, True)
    schedule = Schedule.stretched(recipe, config.train.epochs, sampler.steps_per_epoch, size)
    mean = augment.central_mean(data.statistics.mean, model.crop_size).to(*to)
    crops = [
        sampler.request(n, slice(None)) for n in range(config.train.last_step(len(data.train)))
    ]
    for step, pixels in enumerate(load_batches(data.train, crops, workers=0, pin=False)):
        # Section 4.1. Both columns see the same crops, with the same colour noise.
        images = augment.subtract_mean(pixels.to(device), mean)
        if schedule.has_colour_noise(step):
            noise = augment.colour_offsets(data.statistics, recipe.colour_noise, seed, step, size)
            images = (images + noise.to(*to)[:, :, None, None]) / recipe.colour_divisor
        labels = torch.from_numpy(data.train.labels[crops[step].indices]).to(device)

        def dropout(name, x, step=step):  # section 4.2; each column takes its half of one mask
            half = x.shape[1]
            units = range(rank * half, (rank + 1) * half)
            mask = Mask(name, f"dropout in {name}", model.dropout, 2 * half, range(size), units)
            return x * torch.from_numpy(mask.draw(seed, step)).to(device)

        loss = F.cross_entropy(logits_of(images, w, model, dropout), labels)
        gradients, rates = torch.autograd.grad(loss, list(w.values())), schedule.rates(step)
        with torch.no_grad():  # section 5
            for (name, weight), gradient in zip(w.items(), gradients, strict=True):
                kind = name.partition(".")[2]
                decay = recipe.weight_decay if kind == "weight" else 0
                velocity[name] = recipe.momentum * velocity[name] - rates[kind] * (
                    decay * weight + gradient
                )
                weight += velocity[name]
        if rank == 0:
            print(f"Step {step + 1}: loss {loss.item():.10f}")

    misses = 0
    with torch.no_grad():  # section 6, on the central crop; dropout now scales every unit
        for indices in torch.arange(len(data.val)).split(size):
            pixels = next(augment.cut_views(stacked(data.val, indices), model.crop_size, views=1))
            images = augment.subtract_mean(pixels.to(device), mean)
            guesses = logits_of(images, w, model, lambda _, x: x * (1 - model.dropout)).argmax(1)
            misses += (guesses.cpu().numpy() != data.val.labels[indices.numpy()]).sum()
    if rank == 0:
        print(f"The top-1 error is {100 * misses / len(data.val):.1f}%.")
    dist.destroy_process_group()


if __name__ == "__main__":
    config = alexnet.configure("experiment=first", *sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (config, f"file://{folder}/ranks"), nprocs=2)
