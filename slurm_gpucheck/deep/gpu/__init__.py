"""What the checks that load GPUs share: the workers, CUDA, and the judging of speeds."""
