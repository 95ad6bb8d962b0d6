// What the kernels ask of a card beyond plain C++. ../emulator.cpp has the same for the host.

#define KERNEL_FOR(resident, name, ...) extern "C" __global__ void __launch_bounds__(256, resident) name(__VA_ARGS__)
#define KERNEL(name, ...) KERNEL_FOR(2, name, __VA_ARGS__)
#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// From Hopper on, a launch starts while the one before still runs. Every thread calls this before it touches anything
// but the tables, and that lets the next launch start in turn.
INLINE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 800
#define AMPERE

// As much shared memory as the launch asked for.
INLINE void *launch_shared() {
    extern __shared__ __align__(128) char bytes[];
    return bytes;
}

// Starts to copy 16 bytes to shared memory, or to write zeros there.
INLINE void start_copy(void *to, const void *from, bool is_there) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(unsigned(__cvta_generic_to_shared(to))),
                 "l"(from), "r"(is_there ? 16 : 0));
}

INLINE void close_copy_group() { asm volatile("cp.async.commit_group;"); }

// Waits until at most so many of this thread's latest groups are under way.
template <int PENDING> INLINE void await_copy_groups() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Adds a 16×8 by 8×8 product on the tensor cores, which ignore each factor's last 13 bits. Lane 4g + t holds rows g
// and g + 8 of the left at depths t and t + 4, column g of the right at those depths, and columns 2t and 2t + 1 of
// those rows of the result.
INLINE void tensor_product(float &c0, float &c1, float &c2, float &c3, const unsigned (&a)[4], const unsigned (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif
