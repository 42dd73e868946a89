"""Skip-gram word vectors, with a Huffman tree and sparse updates, on the text of Python's own language reference."""

import heapq
import re
from collections import Counter
from pydoc_data.topics import topics

import numpy as np

from tvmop import ops

DIMENSIONS, WINDOW, BATCH, EPOCHS, RATE = 48, 2, 256, 5, 0.03


def huffman_paths(counts):
    """For each word, the inner nodes on its way to the root, padded with -1, and the turn taken at each."""
    heap, paths = [(count, word, [word]) for word, count in enumerate(counts)], [[] for _ in counts]
    heapq.heapify(heap)
    for node in range(len(counts) - 1):
        children = heapq.heappop(heap), heapq.heappop(heap)
        for turn, (_, _, words) in enumerate(children):
            for word in words:
                paths[word].append((node, turn))
        heapq.heappush(heap, (children[0][0] + children[1][0], len(counts) + node, children[0][2] + children[1][2]))
    depth = max(map(len, paths))
    return np.moveaxis(np.array([path + [(-1, 0)] * (depth - len(path)) for path in paths]), -1, 0)


def main():
    text = re.findall("[a-z]+", " ".join(topics.values()).lower())
    words, counts = zip(*((word, count) for word, count in Counter(text).most_common() if count >= 5), strict=True)
    number = {word: i for i, word in enumerate(words)}
    tokens = np.array([number[word] for word in text if word in number])
    pairs = np.concatenate([np.stack([tokens, np.roll(tokens, gap)], 1) for gap in range(-WINDOW, WINDOW + 1) if gap])
    table, code = huffman_paths(counts)

    random = np.random.default_rng(0)
    vectors = random.normal(0, 0.1, (len(words), DIMENSIONS)).astype("float32")
    nodes = np.zeros((len(words) - 1, DIMENSIONS), "float32")
    for epoch in range(1, EPOCHS + 1):
        losses = []
        for batch in np.array_split(random.permutation(pairs), len(pairs) // BATCH):
            centre, context = batch.T
            loss, (d_vectors, _, d_nodes, _) = ops.hsigmoid_loss.value_and_vjp(
                np.full(len(batch), RATE, "float32"), vectors[centre], context, nodes,
                path_table=table[context], path_code=code[context], sparse_grad=True,
            )  # fmt: skip
            nodes[d_nodes.rows] -= d_nodes.values
            vectors -= ops.take.vjp(d_vectors, vectors, centre, axis=0)[0]
            losses.append(loss.mean())
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}")

    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for word in "integer", "exception", "class":
        print(f"near {word}:", *(words[i] for i in np.argsort(-directions @ directions[number[word]])[1:6]))


if __name__ == "__main__":
    main()
