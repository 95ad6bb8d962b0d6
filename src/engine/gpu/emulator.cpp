// Runs the GPU kernels on the host, for the tests. Blocks run one after another, with a fiber for each thread.
//
// A warp runs as far ahead of the others as the barriers allow, and every other launch takes blocks, warps and threads
// in reverse, so that a missing barrier or a race between blocks gives a wrong result.

// The checked longjmp refuses to change stacks, and macOS shows ucontext only on request.
#undef _FORTIFY_SOURCE
#define _XOPEN_SOURCE 600

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

namespace host {

constexpr int THREADS = 256, WARP = 32;
constexpr size_t STACK_BYTES = 64 << 10;

enum class Waits { Shuffle, Barrier, NextBlock };

struct Copy {
    void *to;
    const void *from;
};

struct Fiber {
    jmp_buf place;
    Waits waits;
    bool has_awaited;
    unsigned shuffles;
    // Two in turn, since a thread may offer its next values before its partners have taken the last.
    alignas(8) char offered[2][24];
    // The groups of copies that are under way. The last is still open.
    std::deque<std::vector<Copy>> copies;
};

struct Index {
    unsigned x, y;
} threadIdx, blockIdx, gridDim;

Fiber fibers[THREADS];
jmp_buf scheduler;
struct alignas(16) Chunk {
    char bytes[16];
};
std::vector<Chunk> shared;
std::function<void()> body;

// _longjmp switches stacks without the system call that swapcontext makes.
__attribute__((noinline)) void wait_for(Waits what) {
    Fiber &fiber = fibers[threadIdx.x];
    fiber.waits = what;
    if (!_setjmp(fiber.place)) _longjmp(scheduler, 1);
}

__attribute__((noinline)) void resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread].place, 1);
}

void serve() {
    for (;;) wait_for(Waits::NextBlock), body();
}

__attribute__((noinline)) void start(unsigned thread) {
    static char stacks[THREADS][STACK_BYTES];
    static ucontext_t contexts[THREADS];
    ucontext_t &context = contexts[thread];
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[thread], context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, serve, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

bool wait_alike(const Fiber *first, int count) {
    return std::all_of(first, first + count, [&](const Fiber &fiber) { return fiber.waits == first->waits; });
}

const char *run_block(bool is_reversed) {
    const unsigned turn = is_reversed ? THREADS - 1 : 0;
    for (Fiber &fiber : fibers) fiber.shuffles = 0, fiber.has_awaited = false, fiber.copies.assign(1, {});
    std::fill(reinterpret_cast<char *>(shared.data()), reinterpret_cast<char *>(shared.data() + shared.size()), 0xff);
    do {
        for (unsigned first = 0; first < THREADS; first += WARP) {
            const Fiber *warp = &fibers[(first ^ turn) / WARP * WARP];
            do {
                for (unsigned thread = first; thread < first + WARP; thread++) resume(thread ^ turn);
                if (!wait_alike(warp, WARP)) return "only part of a warp reached a shuffle or a barrier";
            } while (warp->waits == Waits::Shuffle);
        }
        if (!wait_alike(fibers, THREADS)) return "only part of a block reached a barrier";
    } while (fibers->waits == Waits::Barrier);
    const auto has_awaited = [](const Fiber &fiber) { return fiber.has_awaited; };
    return std::all_of(fibers, fibers + THREADS, has_awaited) ? nullptr : "a thread never called await_inputs";
}

// Shows `value` to the warp, and gives a function that reads what a lane showed.
template <class T> auto exchange(T value) {
    Fiber &fiber = fibers[threadIdx.x];
    const unsigned slot = fiber.shuffles++ % 2;
    static_assert(sizeof value <= sizeof fiber.offered[0]);
    std::memcpy(fiber.offered[slot], &value, sizeof value);
    wait_for(Waits::Shuffle);
    const Fiber *warp = &fibers[threadIdx.x / WARP * WARP];
    return [=](unsigned lane) -> const T & { return *reinterpret_cast<const T *>(warp[lane].offered[slot]); };
}

struct Kernel {
    std::vector<size_t> sizes;
    std::function<std::function<void()>(const void *const *)> bind;
};

std::map<std::string, Kernel> kernels;

template <class... Parameters> bool enrol(const char *name, void (*kernel)(Parameters...)) {
    const auto bind = [kernel](const void *const *arguments) -> std::function<void()> {
        std::tuple<Parameters...> values;
        std::apply([&](auto &...value) { (std::memcpy(&value, *arguments++, sizeof value), ...); }, values);
        return [kernel, values] { std::apply(kernel, values); };
    };
    return kernels.emplace(name, Kernel{{sizeof(Parameters)...}, bind}).second;
}

} // namespace host

using host::blockIdx, host::gridDim, host::threadIdx;

inline int min(int first, int second) { return std::min(first, second); }
inline int max(int first, int second) { return std::max(first, second); }
inline void __syncthreads() { host::wait_for(host::Waits::Barrier); }

template <class T> T __shfl_xor_sync(unsigned, T value, int mask) {
    return host::exchange(value)(threadIdx.x % host::WARP ^ mask);
}

inline unsigned __float_as_uint(float value) { return *reinterpret_cast<unsigned *>(&value); }

// From here on, what kernels/hardware.cuh gives on a card. OLD_CARD builds the kernels for one before Ampere.
#ifndef OLD_CARD
#define AMPERE
#endif

inline void await_inputs() { host::fibers[threadIdx.x].has_awaited = true; }
inline void *launch_shared() { return host::shared.data(); }

// The target holds NaNs until the copy is waited for.
inline void start_copy(void *to, const void *from, bool is_there) {
    const size_t offset = static_cast<char *>(to) - static_cast<char *>(launch_shared());
    if (offset >= host::shared.size() * sizeof host::shared[0]) std::abort();
    std::memset(to, 0xff, 16);
    host::fibers[threadIdx.x].copies.back().push_back({to, is_there ? from : nullptr});
}

inline void close_copy_group() { host::fibers[threadIdx.x].copies.emplace_back(); }

template <int PENDING> void await_copy_groups() {
    for (auto &groups = host::fibers[threadIdx.x].copies; groups.size() > PENDING + 1; groups.pop_front()) {
        for (const auto [to, from] : groups.front()) from ? std::memcpy(to, from, 16) : std::memset(to, 0, 16);
    }
}

inline void tensor_product(float &c0, float &c1, float &c2, float &c3, const unsigned (&a)[4], const unsigned (&b)[2]) {
    struct Factors {
        float a[4], b[2];
    };
    const unsigned kept = 0xffffe000;
    const unsigned cut[6] = {a[0] & kept, a[1] & kept, a[2] & kept, a[3] & kept, b[0] & kept, b[1] & kept};
    const auto lane = host::exchange(*reinterpret_cast<const Factors *>(cut));
    const unsigned g = threadIdx.x % host::WARP / 4, t = threadIdx.x % 4;
    float *const results[2][2] = {{&c0, &c1}, {&c2, &c3}};
    for (int row = 0; row < 2; row++) {
        for (int column = 0; column < 2; column++) {
            for (int k = 0; k < 8; k++) {
                const float left = lane(4 * g + k % 4).a[row + k / 4 * 2];
                *results[row][column] += left * lane(4 * (2 * t + column) + k % 4).b[k / 4];
            }
        }
    }
}

#define __shared__ static
#define INLINE inline
#define UNROLLED
#define ROLLED
#define KERNEL_FOR(resident, name, ...) KERNEL(name, __VA_ARGS__)
#define KERNEL(name, ...)                                                                                              \
    static void name(__VA_ARGS__);                                                                                     \
    static const bool name##_enrolled = host::enrol(#name, name);                                                      \
    static void name(__VA_ARGS__)

#include "kernels/all.cu"

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT size_t kernel_count() { return host::kernels.size(); }

// Gives what was wrong with the launch, or null.
EXPORT const char *launch(const char *name, unsigned width, unsigned height, size_t shared_bytes,
                          const void *const *arguments, const size_t *sizes, size_t count, bool is_reversed) {
    static std::mutex turn;
    static bool has_fibers = false;
    const std::lock_guard<std::mutex> lock(turn);
    const auto kernel = host::kernels.find(name);
    if (kernel == host::kernels.end()) return "there is no such kernel";
    if (kernel->second.sizes != std::vector<size_t>(sizes, sizes + count)) return "the arguments do not fit";
    if (width == 0 || height == 0 || width > 0x7fffffff || height > 0xffff) return "CUDA would refuse the grid";
    for (unsigned thread = 0; !has_fibers && thread < THREADS; thread++) host::start(thread);
    has_fibers = true;
    host::body = kernel->second.bind(arguments);
    host::shared.resize(shared_bytes / sizeof host::shared[0]);
    gridDim = {width, height};
    for (size_t nth = 0, blocks = size_t(width) * height; nth < blocks; nth++) {
        const size_t block = is_reversed ? blocks - 1 - nth : nth;
        blockIdx = {unsigned(block % width), unsigned(block / width)};
        if (const char *fault = host::run_block(is_reversed)) {
            has_fibers = false;
            return fault;
        }
    }
    return nullptr;
}
