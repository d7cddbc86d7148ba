"""What a network's nodes compute, said a second time and as plainly as possible.

It reads the typed graph of `dsl/`, and shares nothing with `lowering/` or `runtime/`. A value is a list with a tensor
for each sequence, of the shape (steps, *sample). A sample's axes are in BrainScript's order, and nothing is sparse.
Gradients are autograd's.
"""
