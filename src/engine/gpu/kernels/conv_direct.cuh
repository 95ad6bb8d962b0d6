// Convolutions of narrow layers and small maps, in registers, reading through the cache.

// Adds four terms to a column's totals for the eight channels from `first`.
template <bool TRANSPOSED>
INLINE void add_terms(Quad (&totals)[PANEL], Map from, Window window, const Term *terms, const float *weights,
                      const Sweep &sweep, int first) {
    Term term[4];
    Quad values[4];
    EACH(k, 4) term[k] = terms[k], values[k] = window.read(from, term[k]);
    if constexpr (TRANSPOSED) {
        EACH(c, PANEL) {
            const Quad line = quad_at(weights + term[0].weight + sweep.weight<true>(min(first + c, sweep.width - 1)));
            EACH(k, 4) add_scaled(totals[c], values[k], line[k]);
        }
    } else {
        EACH(k, 4) EACH(half, 2) {
            const Quad line = quad_at(weights + term[k].weight + sweep.weight<false>(first) + 4 * half);
            EACH(c, 4) add_scaled(totals[4 * half + c], values[k], line[c]);
        }
    }
}

// A warp takes 32 columns by 8 channels. So that a small map still fills the card, `split` warps share such a tile,
// take its terms in turns, and add up in shared memory.
template <bool TRANSPOSED>
INLINE void direct(Map from, Map to, int add, const float *weights, const Sweep &sweep, int split) {
    __shared__ Quad parts[WARPS][PANEL][WARP];
    const int part = warp_index() % split;
    const Phase phase(sweep, to);
    unsigned tile = phase.block * (WARPS / split) + warp_index() / split;
    const int first = take(tile, div_ceil(sweep.width, PANEL)) * PANEL;
    const int group = take(tile, sweep.groups);
    const int column = tile * WARP + warp_lane();
    const Position at = phase.locate(column);
    const Window window = phase.window(from, at, group * sweep.depth);

    Quad totals[PANEL] = {};
    const int count = phase.count();
    weights += group * sweep.group_len;
    await_inputs();
    for (int k = 4 * part; k < count; k += 4 * split) {
        add_terms<TRANSPOSED>(totals, from, window, phase.terms + k, weights, sweep, first);
    }

    const int written = column < phase.columns ? min(PANEL, sweep.width - first) : 0;
    const unsigned result = phase.result(to, at, group * sweep.width + first);
    if (split == 1) return put_channels(to, result, totals, written, add);
    EACH(c, PANEL) parts[warp_index()][c][warp_lane()] = totals[c];
    __syncthreads();
    for (int c = part; c < written; c += split) {
        Quad total = {};
        for (int other = 0; other < split; other++) {
            add_scaled(total, parts[warp_index() - part + other][c][warp_lane()], 1.0f);
        }
        to.put(result + c * to.quads(), total, add);
    }
}

KERNEL(conv_direct, Map from, Map to, int add, const float *weights, Sweep sweep, int split) {
    direct<false>(from, to, add, weights, sweep, split);
}

KERNEL(transposed_direct, Map from, Map to, int add, const float *weights, Sweep sweep, int split) {
    direct<true>(from, to, add, weights, sweep, split);
}

// Sums 64 values over a warp in 62 shuffles: in each round a thread hands over half of what it still holds. Thread n is
// left with the totals of values 2n and 2n + 1.
template <int HALF> INLINE void fold(float (&values)[2 * WARP]) {
    const bool is_upper = warp_lane() & HALF / 2;
    EACH(j, HALF) {
        const float lower = values[j], upper = values[HALF + j];
        values[j] = (is_upper ? upper : lower) + __shfl_xor_sync(0xffffffffu, is_upper ? lower : upper, HALF / 2);
    }
    if constexpr (HALF > 2) fold<HALF / 2>(values);
}

// A block takes the weights of 8 terms by 8 outputs, over one slice of the columns.
KERNEL(gradient_direct, Map x, Map dy, float *slices, Sweep sweep) {
    __shared__ float parts[WARPS][PANEL * PANEL];
    const Phase phase(sweep, dy);
    unsigned tile = blockIdx.x;
    const int first = take(tile, div_ceil(sweep.width, PANEL)) * PANEL;
    const int group = take(tile, sweep.groups);
    const Term *terms = phase.terms + tile * PANEL;

    float totals[PANEL * PANEL] = {};
    const Slice slice(phase.columns);
    await_inputs();
    for (int column = slice.start + threadIdx.x; column < slice.end; column += THREADS) {
        const Position at = phase.locate(column);
        const Window window = phase.window(x, at, group * sweep.depth);
        const Quad *gradients = dy.data + phase.result(dy, at, group * sweep.width + first);
        Quad gradient[PANEL];
        EACH(o, PANEL) gradient[o] = first + o < sweep.width ? gradients[o * dy.quads()] : Quad{};
        EACH(k, PANEL) {
            const Quad values = window.read(x, terms[k]);
            EACH(o, PANEL) add_dot(totals[k * PANEL + o], values, gradient[o]);
        }
    }

    fold<WARP>(totals);
    EACH(j, 2) parts[warp_index()][2 * warp_lane() + j] = totals[j];
    __syncthreads();
    const int k = threadIdx.x / PANEL;
    if (k >= PANEL || int(tile) * PANEL + k >= terms->count) return;
    float total = 0.0f;
    EACH(warp, WARPS) total += parts[warp][threadIdx.x];
    gradient_slice(slices, sweep, group)[terms[k].weight + sweep.weight<false>(first + threadIdx.x % PANEL)] = total;
}
