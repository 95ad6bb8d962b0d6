// What all kernels share. A block is always 256 threads in a line. A map's vector holds 32 samples, which eight
// neighbouring threads take four at a time, so that they read one whole cache line.
//
// Every sum has a fixed order and nothing is atomic, so a run repeats bit for bit.

#include <cfloat>
#include <cmath>

constexpr int THREADS = 256, WARP = 32, WARPS = THREADS / WARP;
constexpr int LANES = 32, QUADS = LANES / 4;
// The vectors that a block, or a warp, covers at once.
constexpr int BLOCK_VECTORS = THREADS / QUADS, WARP_VECTORS = WARP / QUADS;
constexpr int PANEL = 8;

#ifdef __CUDACC__
#define KERNEL(name, ...) extern "C" __global__ void __launch_bounds__(THREADS, 2) name(__VA_ARGS__)
#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#endif

#define EACH(index, count) UNROLLED for (int index = 0; index < (count); index++)

INLINE int div_ceil(int count, int size) { return (count + size - 1) / size; }
INLINE int warp_index() { return threadIdx.x / WARP; }
INLINE int warp_lane() { return threadIdx.x % WARP; }
INLINE int block_vector() { return threadIdx.x / QUADS; }
INLINE int warp_vector() { return warp_lane() / QUADS; }

template <class T> struct alignas(16) Four {
    T values[4];
    INLINE T &operator[](int index) { return values[index]; }
    INLINE T operator[](int index) const { return values[index]; }
};
using Quad = Four<float>;

INLINE void add_scaled(Quad &total, Quad values, float factor) {
    EACH(i, 4) total[i] = fmaf(values[i], factor, total[i]);
}

INLINE void add_dot(float &total, Quad first, Quad second) { EACH(i, 4) total = fmaf(first[i], second[i], total); }

// A row is one pixel of one block of samples.
struct Position {
    int row, block, y, x, channel;
};

struct Map {
    Quad *data;
    int batch, height, width, channels;

    INLINE int pixels() const { return height * width; }
    INLINE int rows() const { return div_ceil(batch, LANES) * pixels(); }
    INLINE int row(int block, int y, int x) const { return (block * height + y) * width + x; }
    INLINE bool holds(int y, int x) const { return unsigned(y) < unsigned(height) && unsigned(x) < unsigned(width); }

    INLINE Position locate(int row, int channel = 0) const {
        const int line = row / width;
        return {row, line / height, line % height, row % width, channel};
    }

    // For kernels that give each vector its own eight threads. Some rows are past the end.
    INLINE Position own() const {
        const int vector = blockIdx.x * BLOCK_VECTORS + block_vector();
        return locate(vector / channels, vector % channels);
    }

    // This thread's four samples of a vector.
    INLINE Quad &at(int row, int channel) const {
        return data[size_t(row * channels + channel) * QUADS + threadIdx.x % QUADS];
    }

    INLINE int first_sample(int block) const { return block * LANES + threadIdx.x % QUADS * 4; }

    // Zeros in the lanes past the end of the batch.
    INLINE Quad live(int row, Quad values) const {
        const int samples = row < batch / LANES * pixels() ? LANES : batch % LANES;
        EACH(i, 4) values[i] = first_sample(0) + i < samples ? values[i] : 0.0f;
        return values;
    }

    INLINE void put(int row, int channel, Quad values, int add) const {
        if (add) add_scaled(values, at(row, channel), 1.0f);
        at(row, channel) = values;
    }
};

// Along one axis, a position that is read, with its tap or with what an average divides by.
struct Link {
    int tag, source;
};

// Calls `visit` with the vertical and the horizontal link of each pixel that is read for a pixel of `to`. The table
// holds where each line's links start and end, the same for each column, and then the links.
template <class Visit> INLINE void each_link(const int *table, Map to, Position at, Visit visit) {
    const int *columns = table + to.height + 1;
    const int bottom = table[at.y + 1], left = columns[at.x], right = columns[at.x + 1];
    for (int down = table[at.y]; down < bottom; down += 2) {
        const Link vertical = {table[down], table[down + 1]};
        for (int across = left; across < right; across += 2) visit(vertical, Link{table[across], table[across + 1]});
    }
}

template <class T> INLINE T warp_sum(T value) {
    EACH(round, 5) value += __shfl_xor_sync(0xffffffffu, value, 1 << round);
    return value;
}

struct Sums {
    double first, second;
};

// Gives every thread the block's total. A kernel may call it once.
INLINE Sums block_sum(Sums own) {
    __shared__ Sums warps[WARPS];
    own = {warp_sum(own.first), warp_sum(own.second)};
    if (warp_lane() == 0) warps[warp_index()] = own;
    __syncthreads();
    Sums total = {};
    EACH(warp, WARPS) total = {total.first + warps[warp].first, total.second + warps[warp].second};
    return total;
}
