// What all kernels share. A block is always 256 threads in a line. A map is stored as [pixel][channel][sample], and a
// thread takes four samples at a time: a quad. A column is one quad of one pixel, through all the channels.
//
// Every sum has a fixed order and nothing is atomic, so a run repeats bit for bit.

#include <cfloat>
#include <cmath>

constexpr int THREADS = 256, WARP = 32, WARPS = THREADS / WARP;
// Outputs whose weights lie side by side.
constexpr int PANEL = 8;

#define EACH(index, count) UNROLLED for (int index = 0; index < (count); index++)

INLINE int div_ceil(unsigned count, unsigned size) { return (count + size - 1) / size; }
INLINE int warp_index() { return threadIdx.x / WARP; }
INLINE int warp_lane() { return threadIdx.x % WARP; }

// Takes the fastest coordinate, which has `count` values, off an index.
INLINE int take(unsigned &index, unsigned count) {
    const int coordinate = index % count;
    index /= count;
    return coordinate;
}

template <class T> struct alignas(16) Four {
    T values[4];
    INLINE T &operator[](int index) { return values[index]; }
    INLINE T operator[](int index) const { return values[index]; }
};
using Quad = Four<float>;

INLINE const Quad &quad_at(const float *values) { return *reinterpret_cast<const Quad *>(values); }

INLINE void add_scaled(Quad &total, Quad values, float factor) {
    EACH(i, 4) total[i] = fmaf(values[i], factor, total[i]);
}

INLINE void add_dot(float &total, Quad first, Quad second) { EACH(i, 4) total = fmaf(first[i], second[i], total); }

struct Position {
    int y, x, channel, quad;
};

struct Map {
    Quad *data;
    int batch, height, width, channels;

    INLINE int quads() const { return div_ceil(batch, 4); }
    INLINE int pixels() const { return height * width; }
    INLINE int columns() const { return pixels() * quads(); }
    INLINE unsigned len() const { return columns() * channels; }
    INLINE bool holds(int y, int x) const { return unsigned(y) < unsigned(height) && unsigned(x) < unsigned(width); }

    // In quads. It wraps around, so that offsets from outside the map add up to places inside it.
    INLINE unsigned offset(Position at) const {
        return ((unsigned(at.y) * width + at.x) * channels + at.channel) * quads() + at.quad;
    }

    INLINE Quad &operator[](Position at) const { return data[offset(at)]; }

    // For kernels that give each quad its own thread. Some are past the last line.
    INLINE Position own() const {
        unsigned index = blockIdx.x * THREADS + threadIdx.x;
        const int quad = take(index, quads());
        const int channel = take(index, channels);
        const int x = take(index, width);
        return {int(index), x, channel, quad};
    }

    // Zeros for the samples past the end of the batch.
    INLINE Quad live(int quad, Quad values) const {
        EACH(i, 4) values[i] = 4 * quad + i < batch ? values[i] : 0.0f;
        return values;
    }

    INLINE void put(unsigned offset, Quad values, int add) const {
        if (add) add_scaled(values, data[offset], 1.0f);
        data[offset] = values;
    }

    INLINE void put(Position at, Quad values, int add) const { put(offset(at), values, add); }
};

// Gives every thread each value combined over the whole block.
template <class T, int COUNT, class Combine> INLINE void block_reduce(T (&values)[COUNT], Combine combine) {
    __shared__ T warps[COUNT][WARPS];
    EACH(nth, COUNT) {
        EACH(round, 5) values[nth] = combine(values[nth], __shfl_xor_sync(0xffffffffu, values[nth], 1 << round));
        if (warp_lane() == 0) warps[nth][warp_index()] = values[nth];
    }
    __syncthreads();
    EACH(nth, COUNT) {
        values[nth] = warps[nth][0];
        EACH(warp, WARPS - 1) values[nth] = combine(values[nth], warps[nth][warp + 1]);
    }
}

// A kernel may call it once for each COUNT.
template <class T, int COUNT> INLINE void block_sum(T (&values)[COUNT]) {
    block_reduce(values, [](T first, T second) { return first + second; });
}
