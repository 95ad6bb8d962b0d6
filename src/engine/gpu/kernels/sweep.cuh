// How every convolution kernel finds its operands, forward or transposed, from a table that ../sweep.rs makes.
//
// A result is a sum of terms, each one tap of one channel. A transposed convolution with a stride falls into phases:
// interleaved grids of results, each of which sums only the taps that reach it.

// A line and a column in the halves of one word, each plus 0x8000, so that one test checks all four edges.
constexpr unsigned SPOT_ORIGIN = 0x80008000u;

struct alignas(16) Term {
    // What it adds to a window's spot, and to its offset. A term that only pads the table is outside every map.
    unsigned reach, offset;
    // Where its weight for the first channel is.
    int weight;
    // The terms of its phase, without the padding.
    int count;
};

// Where a column's window starts in the map that is read.
struct Window {
    unsigned spot, offset;

    INLINE bool reaches(Map from, Term term) const {
        const unsigned moved = spot + term.reach;
        const unsigned beyond = moved - (from.height << 16 | from.width);
        return (moved & ~beyond & SPOT_ORIGIN) == SPOT_ORIGIN;
    }

    INLINE const Quad *address(Map from, Term term) const { return from.data + (offset + term.offset); }
    INLINE Quad read(Map from, Term term) const { return reaches(from, term) ? *address(from, term) : Quad{}; }
};

struct Sweep {
    const Term *terms;
    // Each phase's terms are padded to this many.
    int length;
    // Between a phase's neighbouring results: in the map that is written, and in the one that is read.
    int step[2], stride[2];
    // The channels of a group that are read, and that are written.
    int groups, depth, width;
    // Floats from one panel of weights to the next, and from one group to the next.
    int panel_len, group_len;

    INLINE int phases() const { return step[0] * step[1]; }

    // What a channel that is written adds to a term's weight.
    template <bool TRANSPOSED> INLINE int weight(int channel) const {
        return TRANSPOSED ? channel * PANEL : channel / PANEL * panel_len + channel % PANEL;
    }
};

// A block's phase. The phases take turns along the grid, the last first, since with usual padding it has the most taps.
struct Phase {
    const Sweep &sweep;
    const Term *terms;
    // Which of the phase's blocks this is.
    unsigned block;
    int top, left, width, quads, columns;

    INLINE Phase(const Sweep &sweep, Map to) : sweep(sweep), quads(to.quads()) {
        unsigned turn = blockIdx.x;
        block = take(turn, gridDim.x / sweep.phases());
        unsigned index = sweep.phases() - 1 - turn;
        terms = sweep.terms + index * sweep.length;
        left = take(index, sweep.step[1]);
        top = index;
        width = div_ceil(to.width - left, sweep.step[1]);
        columns = div_ceil(to.height - top, sweep.step[0]) * width * quads;
    }

    // Each thread reads it from another line of the table, which brings the table into the cache.
    INLINE int count() const { return terms[min(8 * int(threadIdx.x), sweep.length - 1)].count; }

    // On the phase's own grid. Past the end, it gives the last column again.
    INLINE Position locate(int column) const {
        unsigned index = min(column, columns - 1);
        const int quad = take(index, quads);
        const int x = take(index, width);
        return {int(index), x, 0, quad};
    }

    INLINE Window window(Map from, Position at, int channel) const {
        const int y = at.y * sweep.stride[0], x = at.x * sweep.stride[1];
        return {SPOT_ORIGIN + (y << 16) + x, from.offset({y, x, channel, at.quad})};
    }

    INLINE unsigned result(Map to, Position at, int channel) const {
        return to.offset({top + at.y * sweep.step[0], left + at.x * sweep.step[1], channel, at.quad});
    }
};

// Writes the first `count` of a column's eight channels from `offset` on.
INLINE void put_channels(Map to, unsigned offset, Quad (&totals)[PANEL], int count, int add) {
    // Every load comes before the first store, or each would wait for the one before.
    if (add) EACH(c, PANEL) if (c < count) add_scaled(totals[c], to.data[offset + c * to.quads()], 1.0f);
    EACH(c, PANEL) if (c < count) to.data[offset + c * to.quads()] = totals[c];
}

// The part of a long sum that a block takes, the grid's second dimension being the slices.
struct Slice {
    int start, end;

    INLINE explicit Slice(int count) {
        const int each = div_ceil(count, gridDim.y);
        start = min(count, int(blockIdx.y) * each);
        end = min(count, start + each);
    }
};

// Where a block's slice of a weight gradient goes. Each slice is a whole gradient, with zeros in the panels' padding.
INLINE float *gradient_slice(float *slices, const Sweep &sweep, int group) {
    return slices + (size_t(blockIdx.y) * sweep.groups + group) * sweep.group_len;
}

// Adds slices up in order. `split` warps share 32 quads, and take their slices in turns.
KERNEL(add_slices, const Quad *slices, int count, Quad *to, int add, int quads, int split) {
    __shared__ Quad parts[WARPS][WARP];
    await_inputs();
    const int part = warp_index() % split;
    const int index = (blockIdx.x * (WARPS / split) + warp_index() / split) * WARP + warp_lane();
    Quad total = add && part == 0 && index < quads ? to[index] : Quad{};
    for (int first = part; first < count && index < quads; first += 4 * split) {
        Quad values[4];
        EACH(nth, 4) {
            const int slice = first + nth * split;
            values[nth] = slice < count ? slices[size_t(slice) * quads + index] : Quad{};
        }
        EACH(nth, 4) add_scaled(total, values[nth], 1.0f);
    }
    parts[warp_index()][warp_lane()] = total;
    __syncthreads();
    if (part > 0 || index >= quads) return;
    for (int other = 1; other < split; other++) add_scaled(total, parts[warp_index() + other][warp_lane()], 1.0f);
    to[index] = total;
}
