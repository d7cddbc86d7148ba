"""Trains a BrainScript network with one of torch's optimisers.

Each sequence is noise words with one marker among them, so the network must learn where to look.
"""

import torch

import brainc

NETWORK = """
words  = SparseInput {40}
E      = ParameterTensor {(8:Inferred), init='heNormal'}
query  = ParameterTensor {(1:Inferred), init='heNormal'}
W      = ParameterTensor {(2:Inferred), init='heNormal'}

x      = E * words
score  = query * x
weight = Exp (score - ReduceLogSum (score, axis='sequence'))
logits = W * ReduceSum (weight .* x, axis='sequence')
outputNodes = (logits)
"""


def minibatch(sequences: int, device: torch.device) -> tuple[brainc.Packed, torch.Tensor]:
    """The words 0 to 3 are markers, and a sequence's label is whether its marker is odd."""
    lengths = torch.randint(1, 20, (sequences,))
    words = torch.randint(4, 40, (int(lengths.sum()),))
    markers = torch.randint(4, (sequences,))
    words[lengths.cumsum(0) - 1 - torch.randint(1000, (sequences,)) % lengths] = markers
    return brainc.Packed(words.to(device), lengths), (markers % 2).to(device)


def main() -> None:
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    net = brainc.compile(NETWORK, seed=1, device=device)
    optimiser = torch.optim.Adam(net.parameters(), lr=0.05)
    for step in range(61):
        words, labels = minibatch(64, device)
        loss = torch.nn.functional.cross_entropy(net(words=words)["logits"], labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 20 == 0:
            print(f"step {step:2}  loss {loss.item():.4f}")

    words, labels = minibatch(1000, device)
    with torch.no_grad():
        right = net(words=words)["logits"].argmax(1) == labels
    print(f"accuracy on new sequences: {right.float().mean():.1%}")


if __name__ == "__main__":
    main()
