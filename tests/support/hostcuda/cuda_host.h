// Just enough CUDA C++ for g++ 12+ to compile a kernel whose threads are independent.
// Include it before the .cu file and write HOST_LAUNCHER(name) after it, once for each kernel.
#pragma once
#include <math.h>
#include <string.h>

#include <utility>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) alignas(n)

// Threads run one after another, so cooperation would give wrong answers: refuse to compile it.
#pragma GCC poison __shared__ __syncthreads __syncwarp __ballot_sync
#pragma GCC poison __shfl_sync __shfl_up_sync __shfl_down_sync __shfl_xor_sync

// Vector types with CUDA's alignments, so that -fsanitize=alignment sees what a GPU would.
#define HOST_VECTORS(name, T)                                                    \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                           \
    struct name##3 { T x, y, z; };                                               \
    struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };                     \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }           \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
HOST_VECTORS(uchar, unsigned char)
HOST_VECTORS(int, int)
HOST_VECTORS(uint, unsigned)
HOST_VECTORS(float, float)

static thread_local uint3 threadIdx, blockIdx, blockDim, gridDim;

using __half = _Float16;
inline __half __float2half(float v) { return __half(v); }

template <typename T> T __ldg(const T* p) { return *p; }
template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline float __saturatef(float v) { return fminf(fmaxf(v, 0.0f), 1.0f); }
inline float __fadd_rd(float a, float b) {
    const float nearest = a + b;
    return nearest > double(a) + b ? nextafterf(nearest, -INFINITY) : nearest;
}
inline float __fdividef(float a, float b) { return a / b; }
inline float __powf_host(float a, float b) { return powf(a, b); }
#define __powf __powf_host  // the C library declares this name, but does not export it
inline int __popc(unsigned v) { return __builtin_popcount(v); }
inline int __ffs(unsigned v) { return __builtin_ffs(int(v)); }
template <typename T> void __stcs(T* p, T v) { *p = v; }
template <typename T> T atomicAdd(T* p, T v) { return std::exchange(*p, *p + v); }

template <typename To, typename From> To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
inline float __uint_as_float(unsigned v) { return same_bits<float>(v); }
inline unsigned __float_as_uint(float v) { return same_bits<unsigned>(v); }
inline unsigned short __half_as_ushort(__half v) { return same_bits<unsigned short>(v); }

// Each hexadecimal digit of the selector picks one of the eight bytes of (high, low).
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    const auto pick = [&](int i) { return unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i; };
    return pick(0) | pick(1) | pick(2) | pick(3);
}

template <typename T> T host_argument(const void* bytes) {
    T value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

// Takes arguments as the CUDA driver does, as pointers to their bytes, but also checks their
// count and sizes. Returns 0, -1 for a wrong count, or the 1-based position of a wrong size.
template <typename... A, size_t... I>
int host_run(void (*kernel)(A...), std::index_sequence<I...>, const uint3* shape, void** args,
             const int* sizes, int count) {
    const int wanted[] = {int(sizeof(A))...};
    if (count != int(sizeof...(A))) return -1;
    for (int i = 0; i < count; ++i)
        if (sizes[i] != wanted[i]) return i + 1;
    gridDim = shape[0];
    blockDim = shape[1];
#define HOST_FOR(index, size)                           \
    for (index.z = 0; index.z < size.z; ++index.z)      \
        for (index.y = 0; index.y < size.y; ++index.y)  \
            for (index.x = 0; index.x < size.x; ++index.x)
    HOST_FOR(blockIdx, gridDim) HOST_FOR(threadIdx, blockDim) kernel(host_argument<A>(args[I])...);
    return 0;
}

template <typename... A> auto host_indices(void (*)(A...)) { return std::index_sequence_for<A...>{}; }

#define HOST_LAUNCHER(name)                                                                    \
    extern "C" int launch_##name(const uint3* shape, void** args, const int* sizes, int count) { \
        return host_run(name, host_indices(name), shape, args, sizes, count);                  \
    }
