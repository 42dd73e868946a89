"""topi's operators, each with the shapes of its arguments. A shape that is an array is an argument of integers."""

import numpy as np
from tvm import te, topi
from tvm.topi import image, nn

M, V, IMAGES, FILTERS = (4, 6), (5,), (2, 3, 6, 8), (4, 3, 3, 3)
ROWS = np.array([3, 0, 0, 2, 1])
_UNARY = (
    "abs acos asin asinh atan atanh ceil cos cosh erf exp floor identity isnan isinf isfinite log log10 log2 negative "
    "round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc transpose fast_exp fast_tanh fast_erf"
).split()
_BINARY = "add subtract multiply divide floor_divide floor_mod mod maximum minimum power log_add_exp atan2 less".split()


def single(*tensors):
    return [topi.cast(x, "float32") for x in tensors]


CASES = {
    **{name: (getattr(topi, name), M) for name in _UNARY},
    **{name: (getattr(topi, name), M, M[1:]) for name in _BINARY},
    "scalar mod": (lambda x: topi.mod(x, 0.3), M),
    "clip": (lambda x: topi.clip(x, 0.3, 0.6), M),
    "cast": (lambda x: topi.cast(x * 9, "int32"), M),
    "full_like": (lambda x: x * topi.full_like(x, 0.1), M),
    "full": (lambda x: x * topi.full(x.shape, x.dtype, 0.1), M),
    "arange": (lambda x: x * topi.arange(x.shape[0], dtype="float64"), V),
    "eye": (lambda x: x * topi.eye(x.shape[0], x.shape[1], dtype="float64"), M),
    "where": (lambda x, y: topi.where(topi.greater(x, 0.5), x, y), M, M),
    "elemwise_sum": (lambda x, y: topi.elemwise_sum([x, y, x]), M, M),
    **{name: (lambda x, name=name: getattr(topi, name)(x, 1), M) for name in ("sum", "prod", "max", "min", "flip")},
    "argmax": (lambda x: topi.argmax(x, 1), M),
    "all": (lambda x: topi.all(topi.greater(x, 0.2), 0), M),
    "broadcast_to": (lambda x, y: topi.broadcast_to(y, x.shape), M, M[1:]),
    "collapse_sum": (lambda x, y: topi.collapse_sum(x, y.shape), M, M[1:]),
    "concatenate": (lambda x, y: topi.concatenate([x, y], 1), M, (4, 2)),
    "stack": (lambda x, y: topi.stack([x, y], 1), M, M),
    "expand_dims": (lambda x: topi.squeeze(topi.expand_dims(x, 1, 2), [1]), M),
    "reshape": (lambda x: topi.reshape(x, (x.shape[1], x.shape[0])), M),
    "repeat": (lambda x: topi.repeat(x, 2, 1), M),
    "tile": (lambda x: topi.tile(x, (2, 3)), M),
    "split": (lambda x: topi.split(x, 2, 1)[1], M),
    "split at": (lambda x: topi.split(x, [2], 1)[1], M),
    "strided_slice": (lambda x: topi.strided_slice(x, [1, 0], [3, 5], [1, 2]), M),
    "strided_slice, backwards": (lambda x: topi.strided_slice(x, [-1, 1], [0, -1], [-2, 1]), M),
    "slice_scatter": (lambda x, y: topi.slice_scatter(x, y, 1, 3, 1, 1)[0], M, (4, 2)),
    "trilu": (lambda x: topi.trilu(x, te.const(1, "int64"), True), M),
    "matrix_set_diag": (lambda x, y: topi.matrix_set_diag(x, y), M, (4,)),
    "sliding_window": (lambda x: topi.sliding_window(x, 1, [3], [1]), M),
    "meshgrid": (lambda x, y: topi.meshgrid([x, y], "ij")[1], V, (3,)),
    "take": (lambda x, i: topi.take(x, i, 0), M, ROWS),
    "take, wrapping": (lambda x, i: topi.take(x, i * 3 - 2, 1, mode="wrap"), M, ROWS),
    "gather": (lambda x, i: topi.gather(x, 0, i), (7,), ROWS),
    "gather_nd": (lambda x, i: topi.gather_nd(x, i), M, np.array([[0, 3, 1], [5, 5, 2]])),
    "adv_index": (lambda x, i: topi.adv_index(x, [i]), M, ROWS),
    "one_hot": (lambda x, i: topi.one_hot(i, 1.0, 0.1, 6, -1, "float64") * x, (1,), ROWS),
    "sequence_mask": (lambda x, i: topi.sequence_mask(x, i, 0.1, 0), (4, 5), ROWS),
    "reverse_sequence": (lambda x, i: topi.reverse_sequence(x, i + 1, 0, 1), (4, 5), ROWS),
    "sparse_to_dense": (lambda x, i: topi.sparse_to_dense(i, (7,), x, 0.1), V, np.array([6, 0, 3, 2, 1])),
    "matmul": (lambda x, y: topi.matmul(x, y, transp_b=True), M, M),
    "tensordot": (lambda x, y: topi.tensordot(x, y, 1), M, (6, 3)),
    "einsum": (lambda x, y: topi.einsum("ij,jk->ki", x, y), M, (6, 3)),
    **{name: (getattr(nn, name), M) for name in ("softmax", "log_softmax", "fast_softmax", "softplus")},
    "relu": (lambda x: nn.relu(x - 0.5), M),
    "leaky_relu": (lambda x: nn.leaky_relu(x - 0.5, 0.1), M),
    "prelu": (lambda x, y: nn.prelu(x - 0.5, y), M, M[1:]),
    "dense": (nn.dense, M, (3, 6), (3,)),
    "batch_matmul": (lambda x, y: nn.batch_matmul(x, y), (2, 4, 6), (2, 3, 6)),
    "flatten": (nn.flatten, IMAGES),
    "pad": (lambda x: nn.pad(x, [1, 0], [2, 1], 0.1), M),
    **{
        f"{name}_pad": (lambda x, name=name: getattr(nn, f"{name}_pad")(x, [1, 0], [2, 1]), M)
        for name in ("mirror", "reflect", "replicate", "circular")
    },
    "dilate": (lambda x: nn.dilate(x, [2, 3]), M),
    "layer_norm": (lambda x, y, z: nn.layer_norm(*single(x, y, z), [1]), M, M[1:], M[1:]),
    "rms_norm": (lambda x, y: nn.rms_norm(x, y, [1]), M, M[1:]),
    "group_norm": (lambda x, y, z: nn.group_norm(*single(x, y, z), 2, 1, [2]), (3, 4, 5), (4,), (4,)),
    "instance_norm": (lambda x, y, z: nn.instance_norm(*single(x, y, z), 1, [2]), (3, 4, 5), (4,), (4,)),
    "batch_norm": (lambda x, y, z: nn.batch_norm(x, y, z, y, z)[0], IMAGES, (3,), (3,)),
    "lrn": (lambda x: nn.lrn(x, 3), IMAGES),
    "nll_loss": (lambda x, y, i: nn.nll_loss(x, i, y, "mean", 2), (5, 4), (4,), ROWS),
    "conv1d": (lambda x, y: nn.conv1d(x, y, 2, "SAME"), (2, 5, 8), (4, 5, 3)),
    "conv2d": (lambda x, y: nn.conv2d_nchw(x, y, 2, 1, 1), IMAGES, FILTERS),
    "group conv2d": (lambda x, y: nn.group_conv2d_nchw(x, y, 1, 1, 1, 2), (2, 6, 5, 8), FILTERS),
    "depthwise conv2d": (lambda x, y: nn.depthwise_conv2d_nchw(x, y, 1, 1, 1), IMAGES, (3, 1, 2, 2)),
    "transposed conv2d": (
        lambda x, y: nn.conv2d_transpose_nchw(x, y, (2, 2), 1, "float64", (0, 0)),
        (2, 4, 5, 6),
        FILTERS,
    ),
    **{
        f"{kind} pool": (
            lambda x, kind=kind: nn.pool2d(x, (3, 2), (2, 2), (1, 1), (1, 0, 1, 0), kind, count_include_pad=False),
            IMAGES,
        )
        for kind in ("max", "avg")
    },
    **{
        f"adaptive {kind} pool": (lambda x, kind=kind: nn.adaptive_pool(x, (4, 3), kind), IMAGES)
        for kind in ("max", "avg")
    },
    "global_pool": (lambda x: nn.global_pool(x, "avg"), IMAGES),
    "depth_to_space": (lambda x: nn.depth_to_space(x, 2), (2, 8, 3, 5)),
    "space_to_depth": (lambda x: nn.space_to_depth(x, 2), IMAGES),
    "space_to_batch_nd": (lambda x: nn.space_to_batch_nd(x, [2, 2], [0, 0], [0, 0]), (3, 4, 6, 5)),
    **{
        f"upsampling, {method}": (lambda x, method=method: nn.upsampling(x, 2, 2, method=method), IMAGES)
        for method in ("nearest_neighbor", "bilinear")
    },
    **{
        f"resize2d, {method}": (lambda x, method=method: image.resize2d(x, [0.0] * 4, (9, 5), method=method), IMAGES)
        for method in ("nearest_neighbor", "linear", "cubic")
    },
    "resize2d, doubled": (
        lambda x: image.resize2d(
            x,
            [0.0] * 4,
            (2 * x.shape[2], 2 * x.shape[3]),
            method="nearest_neighbor",
            coordinate_transformation_mode="asymmetric",
        ),
        IMAGES,
    ),
    "grid_sample": (lambda x, y: image.grid_sample(x, y), IMAGES, (2, 2, 4, 5)),
}
NEED_LITERAL_SIZES = {"gather_nd", "space_to_batch_nd", "grid_sample"}  # topi itself asks for numbers
