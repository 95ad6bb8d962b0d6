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

struct Fiber {
    jmp_buf place;
    Waits waits;
    unsigned shuffles;
    // Two in turn, since a thread may offer its next value before its partner has taken the last.
    double offered[2];
};

struct Index {
    unsigned x, y;
} threadIdx, blockIdx, gridDim;

Fiber fibers[THREADS];
jmp_buf scheduler;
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
    for (Fiber &fiber : fibers) fiber.shuffles = 0;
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
    return nullptr;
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
    host::Fiber &fiber = host::fibers[threadIdx.x];
    const unsigned slot = fiber.shuffles++ % 2;
    fiber.offered[slot] = value;
    host::wait_for(host::Waits::Shuffle);
    return host::fibers[threadIdx.x ^ mask].offered[slot];
}

#define __shared__ static
#define INLINE inline
#define UNROLLED
#define KERNEL(name, ...)                                                                                              \
    static void name(__VA_ARGS__);                                                                                     \
    static const bool name##_enrolled = host::enrol(#name, name);                                                      \
    static void name(__VA_ARGS__)

#include "kernels/all.cu"

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT size_t kernel_count() { return host::kernels.size(); }

// Gives what was wrong with the launch, or null.
EXPORT const char *launch(const char *name, unsigned width, unsigned height, const void *const *arguments,
                          const size_t *sizes, size_t count, bool is_reversed) {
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
