// A stand-in for NVIDIA's driver and NVML, which runs the kernels in the emulator.
//
// CARDS lists each card's free megabytes. FAULT_AT is the number of a launch that breaks its card until that is closed.
// Each opening of a card adds its index to the file `opened`.

#include "../../src/engine/gpu/emulator.cpp"

#include <fstream>
#include <sstream>

namespace {

enum Status { OK = 0, INVALID = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NO_CONTEXT = 201, ILLEGAL_ADDRESS = 700 };

struct Card {
    size_t free;
    int users;
    bool is_broken;
    std::map<void *, size_t> memory;
};

struct Parameters {
    const std::string *kernel;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
};

struct Node {
    Parameters parameters;
    std::vector<std::string> arguments;
};
using Graph = std::vector<Node>;

constexpr size_t TOTAL_BYTES = 16'000'000'000;
std::recursive_mutex turn;
thread_local Card *current;
long launches;

long setting(const char *name) { return getenv(name) ? atol(getenv(name)) : 0; }

std::vector<Card> cards = [] {
    std::vector<Card> cards;
    std::istringstream list(getenv("CARDS"));
    for (size_t megabytes; list >> megabytes;) cards.push_back({megabytes * 1'000'000});
    return cards;
}();

template <class Work> int on_card(Work work) {
    const std::lock_guard<std::recursive_mutex> lock(turn);
    if (!current || !current->users) return NO_CONTEXT;
    return current->is_broken ? ILLEGAL_ADDRESS : work();
}

int nothing() {
    return on_card([] { return OK; });
}

Node node_of(const Parameters &parameters) {
    Node node = {parameters};
    void **argument = parameters.arguments;
    for (size_t size : host::kernels.at(*parameters.kernel).sizes) node.arguments.emplace_back((char *)*argument++, size);
    return node;
}

// As on a card, a fault shows only in the calls that follow it.
int run(const Node &node) {
    current->is_broken |= ++launches == setting("FAULT_AT");
    if (current->is_broken) return OK;
    std::vector<const void *> arguments;
    for (const std::string &argument : node.arguments) arguments.push_back(argument.data());
    const Parameters &call = node.parameters;
    const std::vector<size_t> &sizes = host::kernels.at(*call.kernel).sizes;
    const char *fault = launch(call.kernel->c_str(), call.grid[0], call.grid[1], call.shared_bytes, arguments.data(),
                               sizes.data(), sizes.size(), launches % 2);
    return fault ? INVALID : OK;
}

struct Sgd {
    double rate;
    int momentum_kind;
    double momentum;
    int decay_kind;
    double decay;
};

} // namespace

// In place of dfdx's kernel of this name, as the trainer uses it.
KERNEL(sgd_update_f32, Sgd sgd, size_t len, float *values, float *velocity, const float *gradient) {
    await_inputs();
    const size_t index = blockIdx.x * THREADS + threadIdx.x;
    if (index >= len) return;
    velocity[index] = sgd.momentum * velocity[index] + gradient[index] + sgd.decay * values[index];
    values[index] -= sgd.rate * velocity[index];
}

EXPORT int cuInit(unsigned) { return cards.empty() ? NO_DEVICE : OK; }
EXPORT int cuGetErrorString(int, const char **text) { return *text = "as the stand-in was told to", OK; }
EXPORT int cuDeviceGetCount(int *count) { return *count = cards.size(), OK; }
EXPORT int cuDeviceGet(int *device, int index) { return *device = index, OK; }
EXPORT int cuDeviceGetName(char *name, int len, int) { return snprintf(name, len, "Stand-in"), OK; }
EXPORT int cuDeviceGetPCIBusId(char *bus, int len, int device) { return snprintf(bus, len, "%d", device), OK; }
EXPORT int cuDeviceTotalMem_v2(size_t *bytes, int) { return *bytes = TOTAL_BYTES, OK; }

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int) {
#ifdef AMPERE
    constexpr int GENERATION = 8;
#else
    constexpr int GENERATION = 7;
#endif
    // Multiprocessors, the compute capability, shared memory, and memory pools.
    const std::map<int, int> values = {{16, 4}, {75, GENERATION}, {97, 99 << 10}, {115, 1}};
    return values.count(attribute) ? (*value = values.at(attribute), OK) : INVALID;
}

EXPORT int nvmlInit_v2() { return OK; }
EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, Card **card) { return *card = &cards[atoi(bus)], OK; }
EXPORT int nvmlDeviceGetMemoryInfo(Card *card, size_t *memory) { return memory[1] = card->free, OK; }

EXPORT int cuDevicePrimaryCtxRetain(Card **card, int device) {
    const std::lock_guard<std::recursive_mutex> lock(turn);
    *card = &cards[device];
    if ((*card)->users++ == 0) std::ofstream("opened", std::ios::app) << device;
    return OK;
}

EXPORT int cuDevicePrimaryCtxRelease_v2(int device) {
    const std::lock_guard<std::recursive_mutex> lock(turn);
    if (--cards[device].users == 0) cards[device].is_broken = false;
    return OK;
}

EXPORT int cuCtxSetCurrent(Card *card) { return current = card, OK; }
EXPORT int cuCtxGetCurrent(Card **card) { return *card = current, OK; }
EXPORT int cuEventCreate(void **event, unsigned) { return *event = &cards, nothing(); }
EXPORT int cuStreamCreate(void **stream, unsigned) { return *stream = &cards, nothing(); }
EXPORT int cuEventRecord(void *, void *) { return nothing(); }
EXPORT int cuEventDestroy_v2(void *) { return nothing(); }
EXPORT int cuStreamWaitEvent(void *, void *, unsigned) { return nothing(); }
EXPORT int cuStreamSynchronize(void *) { return nothing(); }
EXPORT int cuStreamDestroy_v2(void *) { return nothing(); }
EXPORT int cuModuleLoadData(void **module, const void *) { return *module = &cards, nothing(); }
EXPORT int cuModuleUnload(void *) { return nothing(); }
EXPORT int cuFuncSetAttribute(void *, int, int) { return nothing(); }

EXPORT int cuModuleGetFunction(const std::string **kernel, void *, const char *name) {
    return host::kernels.count(name) ? (*kernel = &host::kernels.find(name)->first, nothing()) : INVALID;
}

EXPORT int cuMemGetInfo_v2(size_t *free, size_t *total) {
    return on_card([&] { return *free = current->free, *total = TOTAL_BYTES, OK; });
}

EXPORT int cuMemAllocAsync(void **address, size_t bytes, void *) {
    return on_card([&] {
        if (bytes > current->free) return OUT_OF_MEMORY;
        *address = std::memset(malloc(bytes + 1), 0xff, bytes);
        current->memory[*address] = bytes;
        current->free -= bytes;
        return OK;
    });
}

EXPORT int cuMemFreeAsync(void *address, void *) {
    return on_card([&] {
        current->free += current->memory.extract(address).mapped();
        free(address);
        return OK;
    });
}

EXPORT int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *) {
    return on_card([&] { return std::memset(to, value, bytes), OK; });
}

EXPORT int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) {
    return on_card([&] { return std::memcpy(to, from, bytes), OK; });
}

EXPORT int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *) {
    return cuMemcpyDtoH_v2(to, from, bytes);
}

EXPORT int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *) {
    return cuMemcpyDtoH_v2(to, from, bytes);
}

EXPORT int cuLaunchKernel(const std::string *kernel, unsigned x, unsigned y, unsigned, unsigned, unsigned, unsigned,
                          unsigned shared_bytes, void *, void **arguments, void **) {
    return on_card([&] { return run(node_of({kernel, {x, y}, {}, shared_bytes, arguments})); });
}

EXPORT int cuGraphCreate(Graph **graph, unsigned) { return *graph = new Graph, nothing(); }
EXPORT int cuGraphInstantiateWithFlags(Graph **ready, Graph *graph, size_t) { return *ready = new Graph(*graph), nothing(); }
EXPORT int cuGraphDestroy(Graph *graph) { return delete graph, nothing(); }
EXPORT int cuGraphExecDestroy(Graph *graph) { return delete graph, nothing(); }

EXPORT int cuGraphAddKernelNode(size_t *node, Graph *graph, const size_t *after, size_t count, const Parameters *call) {
    if (std::any_of(after, after + count, [&](size_t other) { return other - 1 >= graph->size(); })) return INVALID;
    graph->push_back(node_of(*call));
    *node = graph->size();
    return nothing();
}

EXPORT int cuGraphLaunch(Graph *graph, void *) {
    const auto is_refused = [](const Node &node) { return run(node) != OK; };
    return on_card([&] { return std::any_of(graph->begin(), graph->end(), is_refused) ? INVALID : OK; });
}
