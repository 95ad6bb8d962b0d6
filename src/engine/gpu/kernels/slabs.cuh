// The matrix product behind every wide convolution, from slabs of 32×32 floats in shared memory.
//
// A block multiplies a few left slabs by a few right ones, 32 deep at a time. Each thread copies one quad of each slab.

constexpr int SLAB = 32, SLAB_QUADS = SLAB / 4, SLAB_BYTES = 4 * SLAB * SLAB;

// Which way a slab's quads run. Its lines run the other way.
enum class Along { Side, Depth };

// 4×4 values, as [side][depth].
struct Square {
    float values[4][4];
};

// Each line's quads are shuffled, so that no eight threads that copy or read together share a bank.
INLINE unsigned place_of(int line, int quad) {
    const int shuffle = (line & 3) ^ (line >> 1 & 2) ^ (line >> 3 & 1);
    return (line * SLAB_QUADS + (quad ^ 2 * shuffle)) * sizeof(Quad);
}

// Slabs that lie one after another in shared memory.
struct Slabs {
    char *memory;
    unsigned start;

    INLINE Slabs after(int slabs) const { return {memory, start + slabs * SLAB_BYTES}; }
    INLINE Quad &at(int slab, int line, int quad) const { return read(start + place_of(line, quad), slab * SLAB_BYTES); }
    INLINE Quad &read(unsigned place, int beyond) const { return *reinterpret_cast<Quad *>(memory + place + beyond); }

    // A slab's depth is two halves of four squares. All that is constant here folds into the load instruction.
    template <Along ALONG> INLINE Square square(int slab, int side, int half, int depth) const {
        const unsigned corner = start + (ALONG == Along::Side ? place_of(4 * depth, side) : place_of(4 * side, depth));
        Square square;
        EACH(line, 4) {
            const int turn = 2 * line ^ (ALONG == Along::Side ? 0 : 4 * half);
            const int lines = slab * SLAB + line + (ALONG == Along::Side ? half * SLAB / 2 : 0);
            const Quad quad = read(corner ^ turn * unsigned(sizeof(Quad)), lines * SLAB_QUADS * sizeof(Quad));
            EACH(i, 4) (ALONG == Along::Side ? square.values[i][line] : square.values[line][i]) = quad[i];
        }
        return square;
    }
};

// Single precision, on the ordinary cores. Of each product of two slabs, a thread holds one quad of the left side by
// one panel of the right side.
struct Fp32 {
    // Shared memory serves twice as many threads at once when neighbours read the same quad, so they do on both sides.
    static INLINE int own_quad() { return (warp_lane() & 1) | (warp_lane() >> 1 & 6); }
    static INLINE int own_panel() { return (warp_lane() >> 1 & 1) | (warp_lane() >> 3 & 2); }

    template <Along LEFT, Along RIGHT, int HIGH, int WIDE>
    static INLINE void multiply(Quad (&totals)[HIGH][WIDE][PANEL], Slabs left, Slabs right) {
        ROLLED for (int depth = 0; depth < 4; depth++) EACH(half, 2) {
            Square a[HIGH];
            EACH(h, HIGH) a[h] = left.square<LEFT>(h, own_quad(), half, depth);
            EACH(w, WIDE) EACH(part, 2) {
                const Square b = right.square<RIGHT>(w, 2 * own_panel() + part, half, depth);
                EACH(k, 4) EACH(h, HIGH) EACH(j, 4) EACH(i, 4) {
                    float &total = totals[h][w][4 * part + j][i];
                    total = fmaf(a[h].values[i][k], b.values[j][k], total);
                }
            }
        }
    }
};

#ifdef AMPERE
// Factors of 11 bits and sums of 24, on the tensor cores.
struct Tf32 {
    static INLINE int own_quad() { return warp_lane() / 4; }
    static INLINE int own_panel() { return warp_lane() % 4; }

    // The cut shrinks a value by 0.72 / 2048 of itself on average, so it is first grown by as much. Adding half of the
    // last place to its bits would round a little better, but would turn a NaN into a zero.
    static INLINE unsigned rounded(float value) { return __float_as_uint(value * (1.0f + 0.72f / 2048)); }

    // A sum's order is free, and so is which row is called which, so each thread feeds the squares that it can read
    // as whole quads.
    template <Along LEFT, Along RIGHT, int HIGH, int WIDE>
    static INLINE void multiply(Quad (&totals)[HIGH][WIDE][PANEL], Slabs left, Slabs right) {
        EACH(half, 2) {
            Square b[WIDE];
            EACH(w, WIDE) b[w] = right.square<RIGHT>(w, own_quad(), half, own_panel());
            EACH(h, HIGH) {
                const Square a = left.square<LEFT>(h, own_quad(), half, own_panel());
                EACH(w, WIDE) multiply_squares(totals[h][w], a, b[w]);
            }
        }
    }

    static INLINE void multiply_squares(Quad (&totals)[PANEL], const Square &a, const Square &b) {
        EACH(pair, 2) EACH(rows, 2) EACH(j, 4) {
            const int k = 2 * pair, i = 2 * rows;
            const unsigned left[4] = {rounded(a.values[i][k]), rounded(a.values[i + 1][k]),
                                      rounded(a.values[i][k + 1]), rounded(a.values[i + 1][k + 1])};
            const unsigned right[2] = {rounded(b.values[j][k]), rounded(b.values[j][k + 1])};
            tensor_product(totals[j][i], totals[4 + j][i], totals[j][i + 1], totals[4 + j][i + 1], left, right);
        }
    }
};

INLINE void copy_quad(Quad &to, const Quad *from, bool is_there) { start_copy(&to, from, is_there); }

// Calls `fetch` to fill a stage of SLABS and then `use` on it, `count` times, cycling through two or three stages.
template <int SLABS, class Fetch, class Use> INLINE void pipeline(int count, int stages, Fetch fetch, Use use) {
    const Slabs slabs = {static_cast<char *>(launch_shared()), 0};
    int filled = 0, used = 0;
    ROLLED for (int turn = 1 - stages; turn < count; turn++) {
        if (turn >= 0) {
            stages == 2 ? await_copy_groups<0>() : await_copy_groups<1>();
            __syncthreads();
        }
        if (turn + stages - 1 < count) fetch(slabs.after(filled * SLABS));
        close_copy_group();
        filled = filled + 1 == stages ? 0 : filled + 1;
        if (turn < 0) continue;
        use(slabs.after(used * SLABS));
        used = used + 1 == stages ? 0 : used + 1;
    }
}
#else
INLINE void copy_quad(Quad &to, const Quad *from, bool is_there) { to = is_there ? *from : Quad{}; }

// Older cards cannot copy in the background, so one block computes while another fetches.
template <int SLABS, class Fetch, class Use> INLINE void pipeline(int count, int, Fetch fetch, Use use) {
    __shared__ Quad quads[SLABS * SLAB * SLAB_QUADS];
    const Slabs slabs = {reinterpret_cast<char *>(quads), 0};
    ROLLED for (int turn = 0; turn < count; turn++) {
        fetch(slabs);
        __syncthreads();
        use(slabs);
        __syncthreads();
    }
}
#endif

// A block's share of a product: HIGH by WIDE slabs, of which each warp takes OWN_HIGH by OWN_WIDE.
template <class Precision, int HIGH_, int WIDE_, int OWN_HIGH_, int OWN_WIDE_> struct Tile {
    static constexpr int HIGH = HIGH_, WIDE = WIDE_, OWN_HIGH = OWN_HIGH_, OWN_WIDE = OWN_WIDE_;
    static_assert(HIGH * WIDE == WARPS * OWN_HIGH * OWN_WIDE);

    Quad totals[OWN_HIGH][OWN_WIDE][PANEL] = {};

    static INLINE int first_left() { return warp_index() % (HIGH / OWN_HIGH) * OWN_HIGH; }
    static INLINE int first_right() { return warp_index() / (HIGH / OWN_HIGH) * OWN_WIDE; }

    // `fetch` is given the left and the right slabs to fill, `count` times in order.
    template <Along LEFT, Along RIGHT, class Fetch> INLINE void sum(int count, int stages, Fetch fetch) {
        const auto use = [&](Slabs slabs) {
            const Slabs right = slabs.after(HIGH + first_right());
            Precision::template multiply<LEFT, RIGHT>(totals, slabs.after(first_left()), right);
        };
        pipeline<HIGH + WIDE>(count, stages, [&](Slabs slabs) { fetch(slabs, slabs.after(HIGH)); }, use);
    }

    // Calls `visit` with a quad of the left side, the first of eight of the right side, and their totals.
    template <class Visit> INLINE void each_result(Visit visit) {
        EACH(h, OWN_HIGH) EACH(w, OWN_WIDE) {
            const int quad = (first_left() + h) * SLAB_QUADS + Precision::own_quad();
            visit(quad, (first_right() + w) * SLAB + Precision::own_panel() * PANEL, totals[h][w]);
        }
    }
};
