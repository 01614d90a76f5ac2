"""Workers share one set of CUDA graphs. torchvision's ResNet-18, untrained, stands in for adsight's networks."""

import random

import torch
from torchvision.models import resnet18

from adsight import AdsightError
from adsight.runtimes.cuda_graphs import CudaGraphs, Network, fastest_kernels_without_tf32
from gpu_parts.trial import Trial, on_every_worker

# As a share of the largest output. Any two of the images are about a tenth apart.
TOLERANCE = 0.001


def check(trial: Trial) -> None:
    torch.manual_seed(0)
    resnet = resnet18().eval().requires_grad_(False).to(trial.device)
    images = torch.randn(2 * trial.largest_batch, 3, 64, 64, device=trial.device)
    with fastest_kernels_without_tf32():
        expected = resnet(images)
    network: Network = lambda batch: [resnet(batch)]  # noqa: E731
    if not trial.rehearsal:
        network = CudaGraphs(network, [torch.zeros_like(images[: trial.largest_batch])])

    def work(seed: int) -> list[torch.Tensor]:
        draw, gaps = random.Random(seed), []
        for _ in trial.repeated([None]):
            start, count = draw.randrange(trial.largest_batch), draw.randint(1, trial.largest_batch)
            [outputs] = network(images[start : start + count])
            gaps.append((outputs - expected[start : start + count]).abs().max())
        return gaps

    gaps = torch.stack([gap for each in on_every_worker(work) for gap in each]) / expected.abs().max()
    print(f"The worst of {len(gaps)} batches of 1 to {trial.largest_batch} is {gaps.max():.4%} from eager PyTorch")
    if not gaps.max() <= TOLERANCE:
        raise AdsightError("a replayed graph disagrees with eager PyTorch")
