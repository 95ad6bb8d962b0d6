// Weight gradients. Their sums run over every row, so the rows are cut into slices of `slice_rows`. Each slice writes
// a whole gradient of its own, and `add_slices` adds those up in order. A panel's padding always gets zeros.

// The row of `x` under a tap, or -1 in the padding.
INLINE int source_row(Map x, Filter filter, Position at, int down, int across) {
    const int line = at.y * filter.stride[0] + down, column = at.x * filter.stride[1] + across;
    return x.holds(line, column) ? x.row(at.block, line, column) : -1;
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

// For narrow layers. A warp takes one tap of 8 inputs by 8 outputs, or the diagonal of that, over one slice.
// Neighbouring warps take the same slice, and so share what they read in the cache.
template <bool DEPTHWISE> INLINE void direct_gradient(Map x, Map dy, float *slices, Filter filter, int slice_rows) {
    const int chunks = div_ceil(filter.inputs, PANEL);
    int rest = blockIdx.x * WARPS + warp_index();
    const auto take = [&](int count) {
        const int index = rest % count;
        rest /= count;
        return index;
    };
    const int panel = take(filter.panels()), chunk = take(chunks), tap = take(filter.taps());
    const int group = take(filter.groups), slice = rest;
    if (slice >= div_ceil(dy.rows(), slice_rows)) return;
    const int inputs = min(PANEL, filter.inputs - chunk * PANEL), outputs = min(PANEL, filter.outputs - panel * PANEL);
    const int down = filter.reach(0, tap), across = filter.reach(1, tap);

    float totals[DEPTHWISE ? PANEL : PANEL * PANEL] = {};
    const int end = min(dy.rows(), (slice + 1) * slice_rows);
    for (int row = slice * slice_rows + warp_vector(); row < end; row += WARP_VECTORS) {
        const int source = source_row(x, filter, dy.locate(row), down, across);
        if (source < 0) continue;
        const Quad *gradients = &dy.at(row, group * filter.outputs + panel * PANEL);
        const Quad *values = &x.at(source, DEPTHWISE ? panel * PANEL : group * filter.inputs + chunk * PANEL);
        Quad gradient[PANEL];
        EACH(o, PANEL) gradient[o] = o < outputs ? gradients[o * QUADS] : Quad{};
        EACH(i, PANEL) {
            const Quad value = i < (DEPTHWISE ? outputs : inputs) ? values[i * QUADS] : Quad{};
            if constexpr (DEPTHWISE) {
                add_dot(totals[i], value, gradient[i]);
            } else {
                EACH(o, PANEL) add_dot(totals[i * PANEL + o], value, gradient[o]);
            }
        }
    }

    float *square = slices + size_t(slice) * filter.len() + filter.offset(group, panel, tap, chunk * PANEL);
    if constexpr (DEPTHWISE) {
        EACH(o, PANEL) {
            const float total = warp_sum(totals[o]);
            if (warp_lane() == o) square[o] = o < outputs ? total : 0.0f;
        }
    } else {
        fold<WARP>(totals);
        EACH(j, 2) {
            const int index = 2 * warp_lane() + j;
            if (index / PANEL < inputs) square[index] = index % PANEL < outputs ? totals[j] : 0.0f;
        }
    }
}

KERNEL(gradient_direct, Map x, Map dy, float *slices, Filter filter, int slice_rows) {
    direct_gradient<false>(x, dy, slices, filter, slice_rows);
}

KERNEL(gradient_depthwise, Map x, Map dy, float *slices, Filter filter, int slice_rows) {
    direct_gradient<true>(x, dy, slices, filter, slice_rows);
}

constexpr int TILE_COLUMNS = 128;

// For wide layers. A block takes 64 outputs by 128 columns, a column being one tap of one input, and passes one row at
// a time through shared memory. The grid is tiles by slices.
KERNEL(gradient_tiled, Map x, Map dy, float *slices, Filter filter, int slice_rows) {
    constexpr int X_FETCHES = TILE_COLUMNS / BLOCK_VECTORS, DY_FETCHES = TILE_CHANNELS / BLOCK_VECTORS;
    constexpr int OWN_COLUMNS = TILE_COLUMNS / WARP;
    // The spare quad puts neighbouring columns in different banks.
    __shared__ Quad values[TILE_COLUMNS][QUADS + 1], gradients[TILE_CHANNELS][QUADS];
    const int columns = filter.taps() * filter.inputs, quad = threadIdx.x % QUADS;
    const int wide = div_ceil(columns, TILE_COLUMNS), high = div_ceil(filter.outputs, TILE_CHANNELS);
    const int first_column = blockIdx.x % wide * TILE_COLUMNS, first_output = blockIdx.x / wide % high * TILE_CHANNELS;
    const int group = blockIdx.x / wide / high;

    // Each column's tap and input, which would not fit in the registers. Past the end, the last one is read again.
    __shared__ int down[TILE_COLUMNS], across[TILE_COLUMNS], input[TILE_COLUMNS];
    if (threadIdx.x < TILE_COLUMNS) {
        const int column = min(first_column + int(threadIdx.x), columns - 1), tap = column / filter.inputs;
        down[threadIdx.x] = filter.reach(0, tap), across[threadIdx.x] = filter.reach(1, tap);
        input[threadIdx.x] = group * filter.inputs + column % filter.inputs;
    }
    __syncthreads();
    Quad next_values[X_FETCHES], next_gradients[DY_FETCHES];
    const auto fetch = [&](int row) {
        const Position at = dy.locate(row);
        EACH(nth, X_FETCHES) {
            const int column = nth * BLOCK_VECTORS + block_vector();
            const int source = source_row(x, filter, at, down[column], across[column]);
            next_values[nth] = source >= 0 ? x.at(source, input[column]) : Quad{};
        }
        EACH(nth, DY_FETCHES) {
            const int output = min(first_output + nth * BLOCK_VECTORS + block_vector(), filter.outputs - 1);
            next_gradients[nth] = dy.at(row, group * filter.outputs + output);
        }
    };

    Panel totals[OWN_COLUMNS] = {};
    const int start = blockIdx.y * slice_rows, end = min(dy.rows(), start + slice_rows);
    fetch(start);
    for (int row = start; row < end; row++) {
        EACH(nth, X_FETCHES) values[nth * BLOCK_VECTORS + block_vector()][quad] = next_values[nth];
        EACH(nth, DY_FETCHES) gradients[nth * BLOCK_VECTORS + block_vector()][quad] = next_gradients[nth];
        __syncthreads();
        if (row + 1 < end) fetch(row + 1);
        EACH(q, QUADS) {
            Quad value[OWN_COLUMNS];
            EACH(n, OWN_COLUMNS) value[n] = values[n * WARP + warp_lane()][q];
            EACH(o, PANEL) {
                const Quad gradient = gradients[warp_index() * PANEL + o][q];
                EACH(n, OWN_COLUMNS) add_dot(totals[n].weights[o], value[n], gradient);
            }
        }
        __syncthreads();
    }

    const int panel = first_output / PANEL + warp_index();
    EACH(n, OWN_COLUMNS) {
        const int column = first_column + n * WARP + warp_lane();
        if (panel >= filter.panels() || column >= columns) continue;
        EACH(o, PANEL) if (panel * PANEL + o >= filter.outputs) totals[n].weights[o] = 0.0f;
        float *line = slices + size_t(blockIdx.y) * filter.len() + filter.offset(group, panel, 0, column);
        *reinterpret_cast<Panel *>(line) = totals[n];
    }
}

// A block takes 32 quads of the gradient, and each of its warps every eighth slice.
KERNEL(add_slices, const Quad *slices, int count, Quad *gradient, int quads) {
    __shared__ Quad parts[WARPS][WARP];
    const int index = blockIdx.x * WARP + warp_lane();
    Quad total = {};
    if (index < quads) {
        for (int slice = warp_index(); slice < count; slice += WARPS) {
            add_scaled(total, slices[size_t(slice) * quads + index], 1.0f);
        }
    }
    parts[warp_index()][warp_lane()] = total;
    __syncthreads();
    if (warp_index() > 0 || index >= quads) return;
    EACH(warp, WARPS - 1) add_scaled(total, parts[warp + 1][warp_lane()], 1.0f);
    gradient[index] = total;
}
