"""Trains a model on cuDNN (convolutions, normalization, LSTM) and cuBLAS, for counting kernels."""

import torch
from torch import nn


def main() -> None:
    convolve = nn.Sequential(
        nn.Conv2d(3, 64, 7, stride=2),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.Conv2d(64, 64, 3),
        nn.AdaptiveAvgPool2d(4),
    ).cuda()
    recur = nn.LSTM(16, 128, batch_first=True).cuda()
    classify = nn.Linear(128, 1000).cuda()
    images = torch.randn(32, 3, 64, 64, device="cuda")
    for step in range(6):
        with torch.autocast("cuda", torch.float16, enabled=step % 2 == 1):
            features = convolve(images).flatten(2)
        states, _ = recur(features.float())
        with torch.autocast("cuda", torch.float16, enabled=step % 2 == 1):
            scores = classify(states)
            loss = (scores @ scores.mT).float().mean()
        loss.backward()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
