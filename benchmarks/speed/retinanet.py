"""The peer: the network of MONAI's `lung_nodule_ct_detection` bundle, with random weights. Prints its seconds."""

import sys
import time

import torch
from monai.apps.detection.networks.retinanet_network import RetinaNet
from monai.networks.blocks.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool
from monai.networks.nets import resnet50
from torch import nn

from inference.networks import mixed_precision

VOXELS = (512, 512, 264)


class Features(nn.Module):
    """The bundle's first two ResNet stages and its pyramid. MONAI's own wrapper of them needs torchvision."""

    out_channels = 256

    def __init__(self):
        super().__init__()
        resnet = resnet50(spatial_dims=3, n_input_channels=1, conv1_t_stride=(2, 2, 1), conv1_t_size=(7, 7, 7))
        self.first = nn.Sequential(resnet.conv1, resnet.bn1, resnet.act, resnet.maxpool, resnet.layer1)
        self.second = resnet.layer2
        self.pyramid = FeaturePyramidNetwork(3, [256, 512], self.out_channels, LastLevelMaxPool(3))

    def forward(self, image):
        fine = self.first(image)
        return self.pyramid({"0": fine, "1": self.second(fine)})


@torch.inference_mode()
def one_pass(tuned):
    """`tuned` gives it the node's own advantages: bfloat16 where the processor has it, and channels last."""
    network = RetinaNet(3, num_classes=1, num_anchors=3, feature_extractor=Features(), size_divisible=(16, 16, 8))
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e6, 1) == 20.9
    image, start = torch.rand(1, 1, *VOXELS), time.perf_counter()
    if tuned:
        with mixed_precision(image.device):
            network.eval().to(memory_format=torch.channels_last_3d)(image)
    else:
        network.eval()(image)
    return time.perf_counter() - start


if __name__ == "__main__":
    print(one_pass("--tuned" in sys.argv))
