"""Terms that mention real variables to blocks. A discrete model loads none of this.

lowering takes a factor apart. Its linear parts (affine) become Gaussian blocks (gaussians, quadratics) and
intervals; whatever is left is written out as operations (translation, densities) on a tape.
"""
