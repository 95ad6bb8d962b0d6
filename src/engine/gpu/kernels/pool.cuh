// Pools. Their backward passes gather, so that overlapping windows never race.

// Along one axis, a position that is read, with what an average divides by.
struct Link {
    float divisor;
    int source;
};

INLINE Link link_at(const int *words) { return *reinterpret_cast<const Link *>(words); }

// Calls `visit` with each position that is read for a position of `to`, and what an average divides it by. The table
// holds where each line's links start and end, the same for each column, and then the links.
template <class Visit> INLINE void each_link(const int *table, Map to, Position at, Visit visit) {
    const int *columns = table + to.height + 1;
    const int bottom = table[at.y + 1], left = columns[at.x], right = columns[at.x + 1];
    for (int down = table[at.y]; down < bottom; down += 2) {
        const Link vertical = link_at(table + down);
        for (int across = left; across < right; across += 2) {
            const Link horizontal = link_at(table + across);
            const Position source = {vertical.source, horizontal.source, at.channel, at.quad};
            visit(source, vertical.divisor * horizontal.divisor);
        }
    }
}

INLINE Four<int> &winners_at(Map winners, Position at) { return reinterpret_cast<Four<int> &>(winners[at]); }

// The first of equal values wins, and a NaN beats everything.
KERNEL(max_pool, Map x, Map y, Map winners, const int *links) {
    await_inputs();
    const Position at = y.own();
    if (at.y >= y.height) return;
    Quad best;
    Four<int> winner;
    EACH(i, 4) best[i] = -INFINITY, winner[i] = -1;
    each_link(links, y, at, [&](Position source, float) {
        const Quad values = x[source];
        EACH(i, 4) if (values[i] > best[i] || values[i] != values[i]) {
            best[i] = values[i];
            winner[i] = source.y * x.width + source.x;
        }
    });
    y[at] = y.live(at.quad, best);
    if (winners.data) winners_at(winners, at) = winner;
}

KERNEL(max_pool_backward, Map dy, Map dx, int add, Map winners, const int *links) {
    await_inputs();
    const Position at = dx.own();
    if (at.y >= dx.height) return;
    Quad total = {};
    each_link(links, dx, at, [&](Position source, float) {
        const Four<int> winner = winners_at(winners, source);
        const Quad gradient = dy[source];
        EACH(i, 4) total[i] += winner[i] == at.y * dx.width + at.x ? gradient[i] : 0.0f;
    });
    dx.put(at, total, add);
}

// All but a max pool are linear, so their backward pass is the same sum over the transposed links.
KERNEL(average_pool, Map from, Map to, int add, const int *links) {
    await_inputs();
    const Position at = to.own();
    if (at.y >= to.height) return;
    Quad total = {};
    each_link(links, to, at, [&](Position source, float divisor) { add_scaled(total, from[source], 1.0f / divisor); });
    to.put(at, total, add);
}

// `factor` times the sum over all pixels of `x`, each times `other` if that is given. A block takes eight quads of `to`.
KERNEL(sum_pixels, Map x, Map other, Map to, int add, float factor) {
    constexpr int QUADS = 8, PARTS = THREADS / QUADS;
    __shared__ Quad parts[PARTS][QUADS];
    await_inputs();
    const int part = threadIdx.x / QUADS, quad = threadIdx.x % QUADS;
    const unsigned index = blockIdx.x * QUADS + quad;
    Quad total = {};
    for (int pixel = part; pixel < x.pixels() && index < to.len(); pixel += PARTS) {
        const unsigned offset = pixel * to.len() + index;
        const Quad values = x.data[offset];
        const Quad weights = other.data ? other.data[offset] : Quad{{1.0f, 1.0f, 1.0f, 1.0f}};
        EACH(i, 4) total[i] = fmaf(values[i], weights[i], total[i]);
    }
    parts[part][quad] = total;
    __syncthreads();
    if (part > 0 || index >= to.len()) return;
    total = {};
    EACH(nth, PARTS) add_scaled(total, parts[nth][quad], factor);
    to.put(index, total, add);
}
