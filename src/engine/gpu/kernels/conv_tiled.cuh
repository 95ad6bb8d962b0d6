// Convolutions of wide layers, as products of the weights and a matrix of windows that is never built.

// Columns by channels, summed over the terms. Each slice of the terms writes a whole map of its own.
template <bool TRANSPOSED, class Tile>
INLINE void tiled(Map from, Map to, int add, const float *weights, const Sweep &sweep, int stages) {
    const Phase phase(sweep, to);
    unsigned index = phase.block;
    const int first_channel = take(index, div_ceil(sweep.width, Tile::WIDE * SLAB)) * Tile::WIDE * SLAB;
    const int group = take(index, sweep.groups);
    const int first_column = index * Tile::HIGH * SLAB_QUADS;
    const Slice slice(div_ceil(phase.terms->count, SLAB));
    if (first_column >= phase.columns || (add && slice.start == slice.end)) return await_inputs();

    // Eight threads copy 128 bytes that lie together: one term of eight columns, or four lines of one panel.
    const int line = threadIdx.x / SLAB_QUADS, quad = threadIdx.x % SLAB_QUADS;
    const int weight_line = 4 * warp_index() + warp_lane() / 2 % 4;
    const int weight_quad = warp_lane() / 8 * 2 + warp_lane() % 2;
    Window windows[Tile::HIGH];
    EACH(h, Tile::HIGH) {
        windows[h] = phase.window(from, phase.locate(first_column + h * SLAB_QUADS + quad), group * sweep.depth);
    }
    const int weight_channel = first_channel + (TRANSPOSED ? weight_line : 4 * weight_quad);
    const int first_weight = group * sweep.group_len + sweep.weight<TRANSPOSED>(weight_channel);
    const int channels_left = sweep.width - weight_channel;
    const int weight_term = TRANSPOSED ? 4 * weight_quad : weight_line;

    // The table is read a turn ahead, so that no copy waits for it.
    const Term *terms = phase.terms + slice.start * SLAB;
    Term term = terms[line];
    int weight = terms[weight_term].weight;
    const auto fetch = [&](Slabs left, Slabs right) {
        EACH(h, Tile::HIGH) {
            copy_quad(left.at(h, line, quad), windows[h].address(from, term), windows[h].reaches(from, term));
        }
        EACH(w, Tile::WIDE) {
            const unsigned offset = weight + first_weight + w * sweep.weight<TRANSPOSED>(SLAB);
            copy_quad(right.at(w, weight_line, weight_quad), &quad_at(weights + offset), w * SLAB < channels_left);
        }
        terms += SLAB;
        term = terms[line];
        weight = terms[weight_term].weight;
    };
    await_inputs();
    Tile tile;
    tile.template sum<Along::Side, TRANSPOSED ? Along::Depth : Along::Side>(slice.end - slice.start, stages, fetch);

    to.data += size_t(blockIdx.y) * to.len();
    tile.each_result([&](int column, int channel, Quad (&totals)[PANEL]) {
        column += first_column;
        channel += first_channel;
        const unsigned result = phase.result(to, phase.locate(column), group * sweep.width + channel);
        put_channels(to, result, totals, column < phase.columns ? sweep.width - channel : 0, add);
    });
}

// The weight gradient: outputs by terms, summed over a slice of the columns.
template <class Tile> INLINE void tiled_gradient(Map x, Map dy, float *slices, const Sweep &sweep, int stages) {
    const Phase phase(sweep, dy);
    unsigned index = blockIdx.x;
    const int first_output = take(index, div_ceil(sweep.width, Tile::HIGH * SLAB)) * Tile::HIGH * SLAB;
    const int group = take(index, sweep.groups);
    const int first_term = index * Tile::WIDE * SLAB;

    const int line = threadIdx.x / SLAB_QUADS, quad = threadIdx.x % SLAB_QUADS;
    Term terms[Tile::WIDE];
    EACH(w, Tile::WIDE) terms[w] = phase.terms[min(first_term + w * SLAB + line, sweep.length - 1)];
    const Slice slice(div_ceil(phase.columns, SLAB_QUADS));
    int column = slice.start * SLAB_QUADS + quad;
    const auto fetch = [&](Slabs left, Slabs right) {
        const Position at = phase.locate(column);
        const unsigned gradient = phase.result(dy, at, group * sweep.width + first_output + line);
        const int outputs = column < phase.columns ? sweep.width - first_output - line : 0;
        EACH(h, Tile::HIGH) {
            copy_quad(left.at(h, line, quad), dy.data + (gradient + h * SLAB * dy.quads()), h * SLAB < outputs);
        }
        const Window window = phase.window(x, at, group * sweep.depth);
        EACH(w, Tile::WIDE) copy_quad(right.at(w, line, quad), window.address(x, terms[w]), window.reaches(x, terms[w]));
        column += SLAB_QUADS;
    };
    await_inputs();
    Tile tile;
    tile.template sum<Along::Depth, Along::Depth>(slice.end - slice.start, stages, fetch);

    float *gradient = gradient_slice(slices, sweep, group);
    const int count = phase.terms->count;
    tile.each_result([&](int outputs, int term, Quad (&totals)[PANEL]) {
        const int output = first_output + 4 * outputs;
        if (output / PANEL * PANEL >= sweep.width) return;
        // Forward, the terms are in the order of their weights.
        Quad *to = reinterpret_cast<Quad *>(gradient + sweep.weight<false>(output) + (first_term + term) * PANEL);
        EACH(k, PANEL) if (first_term + term + k < count) to[k * PANEL / 4] = totals[k];
    });
}

// The three passes for one size of tile, named by its floats: along the columns or terms, then along the channels.
#define TILED(name, Precision, LONG, SHORT, OWN_LONG)                                                                  \
    KERNEL(conv_##name, Map from, Map to, int add, const float *weights, Sweep sweep, int stages) {                    \
        tiled<false, Tile<Precision, LONG, SHORT, OWN_LONG, 1>>(from, to, add, weights, sweep, stages);                \
    }                                                                                                                  \
    KERNEL(transposed_##name, Map from, Map to, int add, const float *weights, Sweep sweep, int stages) {              \
        tiled<true, Tile<Precision, LONG, SHORT, OWN_LONG, 1>>(from, to, add, weights, sweep, stages);                 \
    }                                                                                                                  \
    KERNEL(gradient_##name, Map x, Map dy, float *slices, Sweep sweep, int stages) {                                   \
        tiled_gradient<Tile<Precision, SHORT, LONG, 1, OWN_LONG>>(x, dy, slices, sweep, stages);                       \
    }

TILED(fp32_128x128, Fp32, 4, 4, 2)
TILED(fp32_128x64, Fp32, 4, 2, 1)
TILED(fp32_256x32, Fp32, 8, 1, 1)
#ifdef AMPERE
TILED(tf32_128x128, Tf32, 4, 4, 2)
TILED(tf32_256x64, Tf32, 8, 2, 2)
TILED(tf32_128x64, Tf32, 4, 2, 1)
TILED(tf32_256x32, Tf32, 8, 1, 1)
#endif
