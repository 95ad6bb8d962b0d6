// Pools. Their backward passes gather, so that overlapping windows never race.

INLINE Four<int> &winners_at(Map winners, int row, int channel) {
    return reinterpret_cast<Four<int> &>(winners.at(row, channel));
}

// The first of equal values wins, and a NaN beats everything.
KERNEL(max_pool, Map x, Map y, Map winners, const int *links) {
    const Position at = y.own();
    if (at.row >= y.rows()) return;
    Quad best;
    Four<int> winner;
    EACH(i, 4) best[i] = -INFINITY, winner[i] = -1;
    each_link(links, y, at, [&](Link vertical, Link horizontal) {
        const Quad values = x.at(x.row(at.block, vertical.source, horizontal.source), at.channel);
        EACH(i, 4) if (values[i] > best[i] || values[i] != values[i]) {
            best[i] = values[i], winner[i] = x.row(0, vertical.source, horizontal.source);
        }
    });
    y.at(at.row, at.channel) = y.live(at.row, best);
    if (winners.data) winners_at(winners, at.row, at.channel) = winner;
}

KERNEL(max_pool_backward, Map dy, Map dx, int add, Map winners, const int *links) {
    const Position at = dx.own();
    if (at.row >= dx.rows()) return;
    Quad total = {};
    each_link(links, dx, at, [&](Link vertical, Link horizontal) {
        const int row = dy.row(at.block, vertical.source, horizontal.source);
        const Four<int> winner = winners_at(winners, row, at.channel);
        const Quad gradient = dy.at(row, at.channel);
        EACH(i, 4) total[i] += winner[i] == dx.row(0, at.y, at.x) ? gradient[i] : 0.0f;
    });
    dx.put(at.row, at.channel, total, add);
}

// An average pool is linear, so its backward pass is the same sum over the transposed links.
KERNEL(average_pool, Map from, Map to, int add, const int *links) {
    const Position at = to.own();
    if (at.row >= to.rows()) return;
    Quad total = {};
    each_link(links, to, at, [&](Link vertical, Link horizontal) {
        const Quad values = from.at(from.row(at.block, vertical.source, horizontal.source), at.channel);
        add_scaled(total, values, 1.0f / (float(vertical.tag) * horizontal.tag));
    });
    to.put(at.row, at.channel, total, add);
}

// `factor` times the sum over all pixels of `x`, each times `other` if that is given. A block takes one vector of `to`.
KERNEL(sum_pixels, Map x, Map other, Map to, int add, float factor) {
    __shared__ Quad parts[THREADS];
    const int block = blockIdx.x / x.channels, channel = blockIdx.x % x.channels;
    Quad total = {};
    for (int row = block * x.pixels() + block_vector(); row < (block + 1) * x.pixels(); row += BLOCK_VECTORS) {
        const Quad values = x.at(row, channel);
        const Quad weights = other.data ? other.at(row, channel) : Quad{{1.0f, 1.0f, 1.0f, 1.0f}};
        EACH(i, 4) total[i] = fmaf(values[i], weights[i], total[i]);
    }
    parts[threadIdx.x] = total;
    __syncthreads();
    if (block_vector() > 0) return;
    total = {};
    EACH(part, BLOCK_VECTORS) add_scaled(total, parts[part * QUADS + threadIdx.x], factor);
    to.put(block, channel, total, add);
}
