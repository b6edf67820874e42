import tileweave.lang as tl


def inside(first: int, count: int, step: int, extent: int) -> tuple[int, int, slice]:
    """Of `count` positions from `first` on, the run within an axis, and its slice there."""
    low = min(tl.cdiv(max(-first, 0), step), count)
    high = max(min(tl.cdiv(max(extent - first, 0), step), count), low)
    start = max(first + low * step, 0)
    return low, high, slice(start, start + (high - low) * step, step)


@tl.kernel(
    "n ci h w, co depth -> n co pixels!, cores bk bn!", cpu={"bm": 512, "bn": 448, "bk": 1536}
)
def voxel_conv(
    x: tl.Tensor,
    weight: tl.Tensor,
    y: tl.Tensor,
    patches: tl.Tensor,
    groups: int,
    wo: int,
    kh: int,
    kw: int,
    sh: int,
    sw: int,
    dh: int,
    dw: int,
    top: int,
    left: int,
    *,
    bm: int = 64,
    bn: int = 128,
    bk: int = 32,
) -> None:
    """Each block copies the patches of a tile of pixels to its own workspace, and multiplies."""
    (_, ci, h, w), (co, depth) = x.shape, weight.shape
    own, outputs, ho = patches[tl.block_index()], co // groups, y.shape[2] // wo
    # A tile is whole rows, or a part of one, so its pixels follow each other.
    width = min(wo, bn)
    height = tl.cdiv(ho, tl.cdiv(ho, bn // width))
    for n, g, o, r, c in tl.blocks(
        range(x.shape[0]),
        range(groups),
        range(0, outputs, bm),
        range(0, ho, height),
        range(0, wo, width),
    ):
        rows, cols = min(ho - r, height), min(wo - c, width)
        filters = weight[g * outputs : (g + 1) * outputs][o : o + bm]
        total = tl.zeros((filters.shape[0], own[:, : rows * cols].shape[1]))
        for k in range(0, depth, bk):
            matrix = own[: depth - k, : rows * cols]
            for tap in range(k, k + matrix.shape[0]):
                r0, r1, down = inside(r * sh + tap // kw % kh * dh - top, rows, sh, h)
                c0, c1, along = inside(c * sw + tap % kw * dw - left, cols, sw, w)
                if (r1 - r0) * (c1 - c0) < rows * cols:
                    matrix[tap - k] = 0
                plane = x[n, g * (ci // groups) + tap // (kh * kw)]
                matrix[tap - k].reshape(rows, cols)[r0:r1, c0:c1] = plane[down, along]
            total += filters[:, k : k + bk] @ matrix
        y[n, g * outputs : (g + 1) * outputs, r * wo + c :][o : o + bm, : total.shape[1]] = total
