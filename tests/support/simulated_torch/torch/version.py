"""What the product reads to learn which GPUs a build is for. The simulation stands for either build."""

cuda = "13.0"
hip = "7.0"
