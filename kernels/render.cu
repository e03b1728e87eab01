// Renders a whole batch from its Plan in one launch: crop, resize, flip, mosaic, warp, blend, HSV, noise, normalise.
//
// A thread makes RUN neighbouring pixels of one row, so that it reads the plan once for all of them and stores each
// colour plane with one wide instruction. A warp covers 64 x 2 pixels: whole 128-byte lines, and few warps on a seam.
// Per pixel: 12 B stored (float32), and four 4-byte taps loaded, mostly shared with neighbours through L1.
//
// Set at compile time:
//   OUTPUT    float, __half or uchar; or Word, for the pictures that effects work on
//   CHANNELS  3 or 1
//   NHWC      1 for channels last
//   GENERAL   0 where there is one layer and it is upright, which then pays for nothing more
//   STENCILS, TONES, FILTERED, EFFECTS   1 where the plan has them
#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif
#include "plan.cuh"
#include "pixels.cuh"

typedef unsigned char uchar;
enum Word : unsigned {};
constexpr int RUN = 4;
constexpr float MOST_TAPS = 64.0f, TAP_SLACK = 0.01f;  // as in backends/cpu/warp.py

// Caps the registers, so that enough warps are resident to hide the loads. Code for Blackwell spills under that cap.
#if __CUDA_ARCH__ >= 1000
constexpr int RESIDENT_BLOCKS = 4;
#else
// With every feature at once, NVRTC 13.5 spills for sm_80 under the cap of 4.
constexpr int RESIDENT_BLOCKS = STENCILS && TONES ? 3 : STENCILS || TONES || FILTERED ? 4 : GENERAL ? 5 : 8;
#endif

struct Normalisation {
    float scale[3], bias[3];
};

// All but the noise table are indexed by image.
struct Tables {
    const Image* images;
    const Layer* layers;
    const Tile* tiles;
    const Tone* tones;
    const uchar* stencils;      // a plane for each stencilled layer
    unsigned* const* pictures;  // of the images that drew an effect; null for the others
    const float* noise_table;
    int layer_count, tile_count, stencilled;  // `stencilled` has a bit for each layer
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

// The mean of as many taps along each axis as the pixel spans source pixels. The layer is upright.
__device__ __forceinline__ void filter(float3 (&mean)[RUN], const Sampler& sample, const Layer& layer, const float2 (&points)[RUN]) {
    const float2 pixel = {layer.to_layer[0], layer.to_layer[4]};
    const float across = clamped(ceilf(fabsf(pixel.x * sample.map.x) - TAP_SLACK), 1.0f, MOST_TAPS);
    const float down = clamped(ceilf(fabsf(pixel.y * sample.map.y) - TAP_SLACK), 1.0f, MOST_TAPS);
    const float share = 1.0f / (across * down);
#pragma unroll
    for (int i = 0; i < RUN; ++i) mean[i] = {};
    for (float row = 0.5f; row < down; ++row)
        for (float column = 0.5f; column < across; ++column) {
            const float2 offset = {(column / across - 0.5f) * pixel.x, (row / down - 0.5f) * pixel.y};
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                const float3 tap = sample(make_float2(points[i].x + offset.x, points[i].y + offset.y)).blended();
                mean[i] = make_float3(fmaf(share, tap.x, mean[i].x), fmaf(share, tap.y, mean[i].y), fmaf(share, tap.z, mean[i].z));
            }
        }
}

// `index` counts the layers of all images.
__device__ __forceinline__ void render_layer(float3 (&rgb)[RUN], const Tables& plan, const Layer& layer, int index, int x, int y,
                                             int width, unsigned seed) {
    const Tile* const tiles = plan.tiles + index * plan.tile_count;
    float2 points[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        points[i] = layer_point(layer, float(x) + (i + 0.5f), float(y) + 0.5f);
        rgb[i] = make_float3(layer.fill, layer.fill, layer.fill);
    }
    const float2 first = points[0], last = points[RUN - 1];
    const float4 span = {fminf(first.x, last.x), fminf(first.y, last.y), fmaxf(first.x, last.x), fmaxf(first.y, last.y)};

#pragma unroll 1
    for (const Tile* tile = tiles; tile != tiles + plan.tile_count; ++tile) {
        const float4 rect = tile->rect;
        // Written so that an empty rectangle, whose tile has no source, never passes.
        if (!(fmaxf(span.x, rect.x) < rect.z && span.z >= rect.x && fmaxf(span.y, rect.y) < rect.w && span.w >= rect.y))
            continue;
        // All of the run is sampled, wanted or not: with no branch between its pixels, their loads overlap.
        const Sampler sample(*tile);
        const float3 colour = tile->colour;
        const float noise = tile->noise;
        float3 shown[RUN];
        if (FILTERED) {
            filter(shown, sample, layer, points);
        } else {
            Taps taps[RUN];
#pragma unroll
            for (int i = 0; i < RUN; ++i) taps[i] = sample(points[i]);
#pragma unroll
            for (int i = 0; i < RUN; ++i) shown[i] = taps[i].blended();
        }
        if (TONES) {
            const Tone tone = plan.tones[tile - plan.tiles];
            const float mean = grey_of(unpack(__ldg(sample.corner)));
#pragma unroll
            for (int i = 0; i < RUN; ++i) shown[i] = toned(shown[i], tone, colour, mean);
        } else if (changes(colour)) {
#pragma unroll
            for (int i = 0; i < RUN; ++i) shown[i] = recoloured(shown[i], colour);
        }
        if (noise > 0.0f) {
#pragma unroll
            for (int i = 0; i < RUN; ++i) shown[i] = noisy(shown[i], noise, y * width + x + i, seed, plan.noise_table);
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
template <typename T>
__device__ __forceinline__ void store_run(T* out, const float3 (&rgb)[RUN], const Normalisation& normalise, int x,
                                          int y, int width, int height) {
    float values[CHANNELS * RUN];  // in the order in which they lie in memory
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const float levels[3] = {rgb[i].x, rgb[i].y, rgb[i].z};
#pragma unroll
        for (int c = 0; c < CHANNELS; ++c)
            values[NHWC ? i * CHANNELS + c : c * RUN + i] =
                sizeof(T) == 1 ? levels[c] : fmaf(levels[c], normalise.scale[c], normalise.bias[c]);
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

__device__ __forceinline__ void render_run(float3 (&rgb)[RUN], const Tables& plan, const Image& image, int x, int y, int width, int height) {
    const int layer_count = GENERAL ? plan.layer_count : 1;
    float3 below[RUN] = {};  // what the latest layer without a stencil was blended over
    long long stencil = ((long long)blockIdx.z * __popc(plan.stencilled) - 1) * height;
#pragma unroll 1
    for (int depth = 0; depth < layer_count; ++depth) {
        const int index = blockIdx.z * layer_count + depth;
        const Layer layer = plan.layers[index];
        const float4 rect = layer.rect;
        const bool is_stencilled = STENCILS && plan.stencilled >> depth & 1;
        if (is_stencilled) stencil += height;
        unsigned covered = 0;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            if (STENCILS && !is_stencilled) below[i] = rgb[i];
            const bool in_rect = layer.weight > 0.0f && y >= rect.y && y < rect.w && x + i >= rect.x && x + i < rect.z;
            covered |= unsigned(in_rect && (!is_stencilled || plan.stencils[(stencil + y) * width + x + i])) << i;
        }
        if (GENERAL && !covered) continue;
        float3 above[RUN];
        render_layer(above, plan, layer, index, x, y, width, image.seed + depth);
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            if (GENERAL && !(covered >> i & 1)) continue;
            const float share = layer.weight;
            const float3 under = STENCILS ? below[i] : rgb[i];
            rgb[i] = !GENERAL || share == 1.0f
                         ? above[i]
                         : make_float3(mix(under.x, above[i].x, share), mix(under.y, above[i].y, share), mix(under.z, above[i].z, share));
        }
    }
    if (changes(image.colour)) {
#pragma unroll
        for (int i = 0; i < RUN; ++i) rgb[i] = recoloured(rgb[i], image.colour);
    }
}

// The first of two launches where there are effects: only the images that drew one, into their pictures.
__device__ __forceinline__ void render_to(Word*, const Tables& plan, const Normalisation&, int x, int y, int width, int height) {
    unsigned* const picture = plan.pictures[blockIdx.z];
    if (!picture) return;
    float3 rgb[RUN] = {};
    render_run(rgb, plan, plan.images[blockIdx.z], x, y, width, height);
#pragma unroll
    for (int i = 0; i < RUN; ++i)
        if (x + i < width) picture[y * width + x + i] = pack(rgb[i]);
}

template <typename T>
__device__ __forceinline__ void render_to(T* out, const Tables& plan, const Normalisation& normalise, int x, int y, int width, int height) {
    const Image image = plan.images[blockIdx.z];
    const unsigned* const picture = EFFECTS ? plan.pictures[blockIdx.z] : nullptr;
    float3 rgb[RUN] = {};
    if (picture) {
#pragma unroll
        for (int i = 0; i < RUN; ++i) rgb[i] = unpack(__ldg(picture + y * width + min(x + i, width - 1)));
    } else {
        render_run(rgb, plan, image, x, y, width, height);
    }
    if (image.bgr) {
#pragma unroll
        for (int i = 0; i < RUN; ++i) rgb[i] = make_float3(rgb[i].z, rgb[i].y, rgb[i].x);
    }
    store_run(out + (long long)blockIdx.z * (CHANNELS * width * height), rgb, normalise, x, y, width, height);
}

extern "C" __global__ void __launch_bounds__(128, RESIDENT_BLOCKS)
render(const Image* __restrict__ images, const Layer* __restrict__ layers, const Tile* __restrict__ tiles,
       const Tone* __restrict__ tones, const uchar* __restrict__ stencils, unsigned* const* __restrict__ pictures,
       const float* __restrict__ noise_table, int3 counts, OUTPUT* __restrict__ out, Normalisation normalise, int width,
       int height) {
    // Only as arguments of their own are the tables known to be read-only, which saves registers.
    const Tables plan = {images, layers, tiles, tones, stencils, pictures, noise_table, counts.x, counts.y, counts.z};
    const int x = (blockIdx.x * blockDim.x + threadIdx.x) * RUN, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height) render_to(out, plan, normalise, x, y, width, height);
}
