// Renders a whole batch from its Plan in one launch: crop, resize, flip, mosaic, warp, blend, HSV, noise, normalise.
//
// A thread makes RUN neighbouring pixels of one row, so that it reads the plan once for all of them and stores each
// colour plane with one wide instruction. A warp covers 32 x 4 pixels: whole 128-byte lines, and few warps on a seam.
// Per pixel: 12 B stored (float32), and four 4-byte taps loaded, mostly shared with neighbours through L1.
//
// Set at compile time:
//   OUTPUT    float, __half or uchar
//   CHANNELS  3 or 1
//   NHWC      1 for channels last
//   GENERAL   0 where there is one layer and it is upright, which then pays for nothing more
#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif
#include "plan.cuh"
#include "pixels.cuh"

typedef unsigned char uchar;
constexpr int RUN = 4;

// Caps the registers, so that enough warps are resident to hide the loads. Code for Blackwell spills under that cap.
#if __CUDA_ARCH__ >= 1000
constexpr int RESIDENT_BLOCKS = 2;
#else
constexpr int RESIDENT_BLOCKS = GENERAL ? 3 : 4;
#endif

struct Normalisation {
    float scale[3], bias[3];
};

__device__ __forceinline__ bool within(float2 point, float4 rect) {
    return point.x >= rect.x && point.x < rect.z && point.y >= rect.y && point.y < rect.w;
}

__device__ __forceinline__ float2 layer_point(const Layer& layer, float x, float y) {
    const float* const m = layer.to_layer;
    if (!GENERAL) return make_float2(fmaf(m[0], x, m[2]), fmaf(m[4], y, m[5]));
    // Beyond the horizon the point lands far from every tile.
    const float scale = reciprocal(fmaxf(fmaf(m[6], x, fmaf(m[7], y, m[8])), 1e-12f));
    return make_float2(fmaf(m[0], x, fmaf(m[1], y, m[2])) * scale, fmaf(m[3], x, fmaf(m[4], y, m[5])) * scale);
}

__device__ __forceinline__ void render_layer(float3 (&rgb)[RUN], const Layer& layer, const Tile* tiles, int tile_count,
                                             int x, int y, int width, unsigned seed, const float* noise_table) {
    float2 points[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        points[i] = layer_point(layer, float(x) + (i + 0.5f), float(y) + 0.5f);
        rgb[i] = make_float3(layer.fill, layer.fill, layer.fill);
    }
    const float2 first = points[0], last = points[RUN - 1];
    const float4 span = {fminf(first.x, last.x), fminf(first.y, last.y), fmaxf(first.x, last.x), fmaxf(first.y, last.y)};

#pragma unroll 1
    for (const Tile* tile = tiles; tile != tiles + tile_count; ++tile) {
        const float4 rect = tile->rect;
        // Written so that an empty rectangle, whose tile has no source, never passes.
        if (!(fmaxf(span.x, rect.x) < rect.z && span.z >= rect.x && fmaxf(span.y, rect.y) < rect.w && span.w >= rect.y))
            continue;
        // All of the run is sampled, wanted or not: with no branch between its pixels, their loads overlap.
        const Sampler sample(*tile);
        const float3 colour = tile->colour;
        const float noise = tile->noise;
        Taps taps[RUN];
        float3 shown[RUN];
#pragma unroll
        for (int i = 0; i < RUN; ++i) taps[i] = sample(points[i]);
#pragma unroll
        for (int i = 0; i < RUN; ++i) shown[i] = taps[i].blended();
        if (changes(colour)) {
#pragma unroll
            for (int i = 0; i < RUN; ++i) shown[i] = recoloured(shown[i], colour);
        }
        if (noise > 0.0f) {
#pragma unroll
            for (int i = 0; i < RUN; ++i) shown[i] = noisy(shown[i], noise, y * width + x + i, seed, noise_table);
        }
        if (within(first, rect) && within(last, rect)) {
#pragma unroll
            for (int i = 0; i < RUN; ++i) rgb[i] = shown[i];
            return;
        }
#pragma unroll
        for (int i = 0; i < RUN; ++i)
            if (within(points[i], rect)) rgb[i] = shown[i];
    }
}

__device__ __forceinline__ void store_one(float* out, float value) { *out = value; }
__device__ __forceinline__ void store_one(__half* out, float value) { *out = __float2half(value); }
__device__ __forceinline__ void store_one(uchar* out, float value) { *out = uchar(rounded(value)); }

// Streaming stores: the batch is far larger than L2, where it would only push the sources out.
__device__ __forceinline__ void store_four(float* out, const float* v) {
    __stcs((float4*)out, make_float4(v[0], v[1], v[2], v[3]));
}
__device__ __forceinline__ void store_four(__half* out, const float* v) {
    const auto bits = [&](int i) { return unsigned(__half_as_ushort(__float2half(v[i]))); };
    __stcs((uint2*)out, make_uint2(bits(0) | bits(1) << 16, bits(2) | bits(3) << 16));
}
__device__ __forceinline__ void store_four(uchar* out, const float* v) {
    __stcs((unsigned*)out, pack(v[0], v[1], v[2], v[3]));
}

// `out` points at this image.
__device__ __forceinline__ void store_run(OUTPUT* out, const float3 (&rgb)[RUN], const Normalisation& normalise, int x,
                                          int y, int width, int height) {
    float values[CHANNELS * RUN];  // in the order in which they lie in memory
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const float levels[3] = {rgb[i].x, rgb[i].y, rgb[i].z};
#pragma unroll
        for (int c = 0; c < CHANNELS; ++c)
            values[NHWC ? i * CHANNELS + c : c * RUN + i] =
                sizeof(OUTPUT) == 1 ? levels[c] : fmaf(levels[c], normalise.scale[c], normalise.bias[c]);
    }
    out += (y * width + x) * (NHWC ? CHANNELS : 1);
    const int stride = NHWC ? RUN : width * height;  // between groups of RUN values
    if (width % RUN == 0) {
#pragma unroll
        for (int group = 0; group < CHANNELS; ++group) store_four(out + group * stride, values + group * RUN);
        return;
    }
#pragma unroll
    for (int k = 0; k < CHANNELS * RUN; ++k)
        if (x + (NHWC ? k / CHANNELS : k % RUN) < width) store_one(out + k / RUN * stride + k % RUN, values[k]);
}

extern "C" __global__ void __launch_bounds__(256, RESIDENT_BLOCKS)
render(const Image* __restrict__ images, const Layer* __restrict__ layers, const Tile* __restrict__ tiles,
       const float* __restrict__ noise_table, OUTPUT* __restrict__ out, Normalisation normalise, int width, int height,
       int layer_count, int tile_count) {
    const int x = (blockIdx.x * blockDim.x + threadIdx.x) * RUN, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    if (!GENERAL) layer_count = 1;
    const Image image = images[blockIdx.z];

    float3 rgb[RUN] = {};
#pragma unroll 1
    for (int depth = 0; depth < layer_count; ++depth) {
        const int index = blockIdx.z * layer_count + depth;
        const Layer layer = layers[index];
        const float4 rect = layer.rect;
        if (GENERAL && (layer.weight == 0.0f || y < rect.y || y >= rect.w || x + RUN <= rect.x || x >= rect.z)) continue;
        float3 above[RUN];
        render_layer(above, layer, tiles + index * tile_count, tile_count, x, y, width, image.seed + depth, noise_table);
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            if (GENERAL && !(x + i >= rect.x && x + i < rect.z)) continue;
            const float share = layer.weight;
            rgb[i] = !GENERAL || share == 1.0f ? above[i]
                                               : make_float3(mix(rgb[i].x, above[i].x, share), mix(rgb[i].y, above[i].y, share),
                                                             mix(rgb[i].z, above[i].z, share));
        }
    }
    if (changes(image.colour)) {
#pragma unroll
        for (int i = 0; i < RUN; ++i) rgb[i] = recoloured(rgb[i], image.colour);
    }
    if (image.bgr) {
#pragma unroll
        for (int i = 0; i < RUN; ++i) rgb[i] = make_float3(rgb[i].z, rgb[i].y, rgb[i].x);
    }
    store_run(out + (long long)blockIdx.z * (CHANNELS * width * height), rgb, normalise, x, y, width, height);
}
