"""The rules for convolution, pooling and regions of images."""
