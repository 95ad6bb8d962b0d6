// Convolutions forward and, transposed, to the input gradient: products of a weight matrix and an input matrix that
// is never built. A thread keeps 8 channels of 4 or 8 samples in registers.

struct Filter {
    int groups, inputs, outputs, kernel[2], stride[2], dilation[2], padding[2];

    INLINE int taps() const { return kernel[0] * kernel[1]; }
    INLINE int panels() const { return div_ceil(outputs, PANEL); }
    INLINE int len() const { return groups * panels() * taps() * inputs * PANEL; }

    // Where the weights from one input to a panel's eight outputs start.
    INLINE int offset(int group, int panel, int tap, int input) const {
        return (((group * panels() + panel) * taps() + tap) * inputs + input) * PANEL;
    }

    // From the first position under the window, before padding, to the one under a tap.
    INLINE int reach(int axis, int tap) const {
        return (axis == 0 ? tap / kernel[1] : tap % kernel[1]) * dilation[axis] - padding[axis];
    }
};

struct alignas(16) Panel {
    float weights[PANEL];
};

INLINE Panel panel_at(const float *weights) { return *reinterpret_cast<const Panel *>(weights); }

// For narrow layers and small maps. A warp takes 4 rows by 8 channels and reads through the cache. So that a small map
// still fills the card, `split` warps share such a tile, take its sum's terms in turns, and add up in shared memory.
template <bool TRANSPOSED>
INLINE void direct(Map from, Map to, int add, const float *weights, Filter filter, const int *links, int split) {
    __shared__ Quad parts[WARPS][PANEL][WARP];
    const int depth = TRANSPOSED ? filter.outputs : filter.inputs, width = TRANSPOSED ? filter.inputs : filter.outputs;
    const int panels = div_ceil(width, PANEL), chunks = div_ceil(depth, PANEL);
    const int part = warp_index() % split, tile = blockIdx.x * (WARPS / split) + warp_index() / split;
    const int panel = tile % panels, group = tile / panels % filter.groups;
    const Position at = to.locate(tile / panels / filter.groups * WARP_VECTORS + warp_vector());
    const int written = at.row < to.rows() ? min(PANEL, width - panel * PANEL) : 0;

    Quad totals[PANEL] = {};
    int chunk = part;
    const auto add_tap = [&](Link vertical, Link horizontal) {
        const int tap = vertical.tag * filter.kernel[1] + horizontal.tag;
        const int row = from.row(at.block, vertical.source, horizontal.source);
        for (; chunk < chunks; chunk += split) {
            const Quad *x = &from.at(row, group * depth + chunk * PANEL);
            const int count = min(PANEL, depth - chunk * PANEL);
            if (TRANSPOSED) {
                const float *square = weights + filter.offset(group, chunk, tap, panel * PANEL);
                Quad values[PANEL];
                EACH(k, PANEL) values[k] = k < count ? x[k * QUADS] : Quad{};
                EACH(c, PANEL) {
                    const Panel line = c < written ? panel_at(square + c * PANEL) : Panel{};
                    EACH(k, PANEL) add_scaled(totals[c], values[k], line.weights[k]);
                }
            } else {
                const float *square = weights + filter.offset(group, panel, tap, chunk * PANEL);
                const auto add_input = [&](int k) {
                    const Quad values = x[k * QUADS];
                    const Panel line = panel_at(square + k * PANEL);
                    EACH(c, PANEL) add_scaled(totals[c], values, line.weights[c]);
                };
                // Without a test between them, a whole chunk's loads are in flight together.
                if (count == PANEL) {
                    EACH(k, PANEL) add_input(k);
                } else {
                    for (int k = 0; k < count; k++) add_input(k);
                }
            }
        }
        chunk -= chunks;
    };
    if (written > 0) each_link(links, to, at, add_tap);

    const int first = group * width + panel * PANEL;
    if (split == 1) {
        EACH(c, PANEL) if (c < written) to.put(at.row, first + c, totals[c], add);
        return;
    }
    EACH(c, PANEL) parts[warp_index()][c][warp_lane()] = totals[c];
    __syncthreads();
    for (int c = part; c < written; c += split) {
        Quad total = {};
        for (int other = 0; other < split; other++) {
            add_scaled(total, parts[warp_index() - part + other][c][warp_lane()], 1.0f);
        }
        to.put(at.row, first + c, total, add);
    }
}

KERNEL(conv_direct, Map from, Map to, int add, const float *weights, Filter filter, const int *links, int split) {
    direct<false>(from, to, add, weights, filter, links, split);
}

KERNEL(conv_direct_transposed, Map from, Map to, int add, const float *weights, Filter filter, const int *links,
       int split) {
    direct<true>(from, to, add, weights, filter, links, split);
}

constexpr int TILE_CHANNELS = WARPS * PANEL, TILE_ROWS = WARPS, TILE_DEPTH = 16;

// For wide layers. A block takes 8 rows by 64 channels, 16 terms at a time through shared memory, and fetches the next
// 16 while it multiplies. Transposed, it needs a stride of 1.
template <bool TRANSPOSED> INLINE void tiled(Map from, Map to, int add, const float *weights, Filter filter) {
    constexpr int FETCHES = TILE_DEPTH / WARP_VECTORS, OWN_ROWS = TILE_ROWS / WARP_VECTORS;
    __shared__ Quad inputs[TILE_DEPTH][TILE_ROWS][QUADS];
    __shared__ Panel lines[WARPS][TILE_DEPTH];
    const int depth = TRANSPOSED ? filter.outputs : filter.inputs, width = TRANSPOSED ? filter.inputs : filter.outputs;
    const int tiles = div_ceil(width, TILE_CHANNELS), quad = threadIdx.x % QUADS, half = threadIdx.x % 2 * 4;
    const int first_channel = blockIdx.x % tiles * TILE_CHANNELS, group = blockIdx.x / tiles % filter.groups;
    const int first_row = blockIdx.x / tiles / filter.groups * TILE_ROWS;

    // A warp fetches one row, and a thread four weights: of one term or, transposed, of one channel.
    const Position at = to.locate(first_row + warp_index());
    const int term = TRANSPOSED ? threadIdx.x / (2 * TILE_CHANNELS) * PANEL : warp_lane() / 2;
    const int channel = TRANSPOSED ? threadIdx.x / 2 % TILE_CHANNELS : warp_index() * PANEL;
    Quad next_inputs[FETCHES], next_weights;
    int tap = 0, start = 0, source = -1;
    const auto fetch = [&] {
        if (start == 0) {
            const int down = filter.reach(0, tap), across = filter.reach(1, tap);
            const int y = TRANSPOSED ? at.y - down : at.y * filter.stride[0] + down;
            const int x = TRANSPOSED ? at.x - across : at.x * filter.stride[1] + across;
            source = at.row < to.rows() && from.holds(y, x) ? from.row(at.block, y, x) : -1;
        }
        EACH(nth, FETCHES) {
            const int k = start + nth * WARP_VECTORS + warp_vector();
            next_inputs[nth] = source >= 0 && k < depth ? from.at(source, group * depth + k) : Quad{};
        }
        const int k = start + term, c = first_channel + channel;
        const int offset = filter.offset(group, (TRANSPOSED ? k : c) / PANEL, tap, TRANSPOSED ? c : k) + half;
        next_weights = k < depth && c < width ? *reinterpret_cast<const Quad *>(weights + offset) : Quad{};
        start += TILE_DEPTH;
        if (start >= depth) start = 0, tap++;
    };

    Quad totals[OWN_ROWS][PANEL] = {};
    fetch();
    for (bool more = true; more;) {
        EACH(nth, FETCHES) inputs[nth * WARP_VECTORS + warp_vector()][warp_index()][quad] = next_inputs[nth];
        EACH(i, 4) {
            Panel &line = lines[channel / PANEL][TRANSPOSED ? term + half + i : term];
            line.weights[TRANSPOSED ? channel % PANEL : half + i] = next_weights[i];
        }
        __syncthreads();
        more = tap < filter.taps();
        if (more) fetch();
        EACH(k, TILE_DEPTH) {
            const Panel line = lines[warp_index()][k];
            EACH(r, OWN_ROWS) {
                const Quad values = inputs[k][r * WARP_VECTORS + warp_vector()][quad];
                EACH(c, PANEL) add_scaled(totals[r][c], values, line.weights[c]);
            }
        }
        __syncthreads();
    }
    EACH(r, OWN_ROWS) EACH(c, PANEL) {
        const int row = first_row + r * WARP_VECTORS + warp_vector(), out = first_channel + warp_index() * PANEL + c;
        if (row < to.rows() && out < width) to.put(row, group * width + out, totals[r][c], add);
    }
}

KERNEL(conv_tiled, Map from, Map to, int add, const float *weights, Filter filter) {
    tiled<false>(from, to, add, weights, filter);
}

KERNEL(conv_tiled_transposed, Map from, Map to, int add, const float *weights, Filter filter) {
    tiled<true>(from, to, add, weights, filter);
}

// The links alone decide the direction.
KERNEL(conv_depthwise, Map from, Map to, int add, const float *weights, Filter filter, const int *links) {
    const Position at = to.own();
    if (at.row >= to.rows()) return;
    const float *taps = weights + filter.offset(0, at.channel / PANEL, 0, 0) + at.channel % PANEL;
    Quad total = {};
    each_link(links, to, at, [&](Link vertical, Link horizontal) {
        const float weight = taps[(vertical.tag * filter.kernel[1] + horizontal.tag) * PANEL];
        add_scaled(total, from.at(from.row(at.block, vertical.source, horizontal.source), at.channel), weight);
    });
    to.put(at.row, at.channel, total, add);
}
