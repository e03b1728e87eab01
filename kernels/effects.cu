// The steps of gpumosaic/plan/effects.py, on finished pictures: one word a pixel, row after row.
//
// A launch is one step for the images that drew it, with blockIdx.z picking the image and one thread for each pixel.
// Per pixel: 4 B stored, and a 4-byte load for each tap, nearly all from L1.
#include "plan.cuh"
#include "pixels.cuh"

// Mirrors a row of `passes` in effects.py.
struct Pass {
    const unsigned* from;
    unsigned* to;
    const float* values;
};
static_assert(sizeof(Pass) == 24, "Pass must be three addresses");

#define STEP const Pass* __restrict__ passes, int width, int height
#define OWN_PIXEL                                                                                         \
    const Pass pass = passes[blockIdx.z];                                                                 \
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;       \
    if (x >= width || y >= height) return;                                                                \
    const int pixel = y * width + x

extern "C" __global__ void table(STEP) {
    OWN_PIXEL;
    const unsigned word = pass.from[pixel];
    pass.to[pixel] = pack(make_float3(pass.values[word & 255], pass.values[word >> 8 & 255], pass.values[word >> 16 & 255]));
}

extern "C" __global__ void grey(STEP) {
    OWN_PIXEL;
    const unsigned word = pass.from[pixel];
    pass.to[pixel] = luma(word & 255, word >> 8 & 255, word >> 16 & 255) * 0x010101u;
}

extern "C" __global__ void noise(STEP, const float* __restrict__ noise_table) {
    OWN_PIXEL;
    pass.to[pixel] = pack(noisy(unpack(pass.from[pixel]), pass.values[0], pixel, unsigned(pass.values[1]), noise_table));
}

extern "C" __global__ void convolve(STEP) {
    OWN_PIXEL;
    const int reach = int(pass.values[0]) / 2;
    const float* weight = pass.values + 1;
    float3 sum = {};
    for (int down = -reach; down <= reach; ++down) {
        const unsigned* const row = pass.from + reflected(y + down, 0, height - 1) * width;
        for (int across = -reach; across <= reach; ++across) {
            const float share = __ldg(weight++);
            if (share == 0.0f) continue;
            const float3 rgb = unpack(__ldg(row + reflected(x + across, 0, width - 1)));
            sum = make_float3(fmaf(share, rgb.x, sum.x), fmaf(share, rgb.y, sum.y), fmaf(share, rgb.z, sum.z));
        }
    }
    pass.to[pixel] = pack(sum);
}

// Finds the median bit by bit from the top, for the three channels at once, each in ten bits of a word.
extern "C" __global__ void median(STEP) {
    OWN_PIXEL;
    constexpr unsigned ONES = 1 | 1 << 10 | 1 << 20, CARRIES = ONES << 8;
    const int side = int(pass.values[0]), reach = side / 2;
    unsigned found = 0;
    for (int bit = 7; bit >= 0; --bit) {
        const unsigned short_of_carry = CARRIES - (found | ONES << bit);
        unsigned at_least = 0;
        for (int down = -reach; down <= reach; ++down) {
            const unsigned* const row = pass.from + min(max(y + down, 0), height - 1) * width;
            for (int across = -reach; across <= reach; ++across) {
                const unsigned word = __ldg(row + min(max(x + across, 0), width - 1));
                const unsigned spread = (word & 255) | (word & 0xFF00) << 2 | (word & 0xFF0000) << 4;
                at_least += (spread + short_of_carry) >> 8 & ONES;
            }
        }
        found |= ((at_least + CARRIES - (side * side / 2 + 1) * ONES) >> 8 & ONES) << bit;
    }
    pass.to[pixel] = (found & 255) | (found >> 2 & 0xFF00) | (found >> 4 & 0xFF0000);
}

// CLAHE, on CIELAB (D65) rounded to 8 bits as OpenCV's.

__device__ __forceinline__ float to_linear(float level) {
    const float value = level / 255.0f;
    return value <= 0.04045f ? value / 12.92f : __powf((value + 0.055f) / 1.055f, 2.4f);
}

__device__ __forceinline__ float to_level(float value) {
    return 255.0f * __saturatef(value <= 0.0031308f ? 12.92f * value : 1.055f * __powf(value, 1.0f / 2.4f) - 0.055f);
}

__device__ __forceinline__ float compressed(float t) { return t > 0.008856f ? cbrtf(t) : 7.787f * t + 16.0f / 116.0f; }
__device__ __forceinline__ float expanded(float f) { return f > 0.206893f ? f * f * f : (f - 16.0f / 116.0f) / 7.787f; }

__device__ __forceinline__ float3 to_lab(unsigned word) {
    const float3 rgb = unpack(word);
    // Equalising magnifies a difference of one level in lightness, so this rounds where OpenCV's fixed point does.
    constexpr float STEPS = 2040.0f;
    const float r = rintf(STEPS * to_linear(rgb.x)), g = rintf(STEPS * to_linear(rgb.y)), b = rintf(STEPS * to_linear(rgb.z));
    const auto mixed = [&](float red, float green, float blue) { return compressed(rintf(red * r + green * g + blue * b) / STEPS); };
    const float x = mixed(0.433953f, 0.376219f, 0.189828f), y = mixed(871 / 4096.0f, 2929 / 4096.0f, 296 / 4096.0f);
    const float z = mixed(0.017758f, 0.109477f, 0.872766f);
    return make_float3(clamped(rintf(296.0f * rintf(y * 32768.0f) / 32768.0f - 40.8f), 0.0f, 255.0f), rintf(500.0f * (x - y)), rintf(200.0f * (y - z)));
}

__device__ __forceinline__ unsigned from_lab(float3 lab) {
    const float middle = (lab.x / 2.55f + 16.0f) / 116.0f;
    const float x = expanded(middle + lab.y / 500.0f) * 0.950456f, y = expanded(middle), z = expanded(middle - lab.z / 200.0f) * 1.088754f;
    return pack(make_float3(to_level(3.240479f * x - 1.53715f * y - 0.498535f * z), to_level(-0.969256f * x + 1.875991f * y + 0.041556f * z),
                            to_level(0.055648f * x - 0.204043f * y + 1.057311f * z)));
}

// Where the grid does not divide both sides, OpenCV mirrors the picture out to larger tiles along both.
__device__ __forceinline__ int2 tile_size(int width, int height, int grid) {
    const int more = width % grid || height % grid;
    return make_int2(width / grid + more, height / grid + more);
}

// `counts` is zeroed: images x grid x grid x 256. The launch covers the mirrored margin too.
extern "C" __global__ void clahe_count(STEP, int grid, int* counts) {
    const int2 tile = tile_size(width, height, grid);
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= tile.x * grid || y >= tile.y * grid) return;
    const unsigned word = passes[blockIdx.z].from[reflected(y, 0, height - 1) * width + reflected(x, 0, width - 1)];
    atomicAdd(counts + ((blockIdx.z * grid + y / tile.y) * grid + x / tile.x) * 256 + int(to_lab(word).x), 1);
}

// A thread turns one tile's counts into its table, in place. What is over the limit is shared out evenly.
extern "C" __global__ void clahe_tables(STEP, int grid, int* counts) {
    const int2 tile = tile_size(width, height, grid);
    const int area = tile.x * tile.y, limit = max(int(passes[blockIdx.z].values[0] * area / 256.0f), 1);
    int* const bins = counts + ((blockIdx.z * grid + blockIdx.y) * grid + blockIdx.x) * 256;
    int over = 0, sum = 0;
    for (int level = 0; level < 256; ++level) over += max(bins[level] - limit, 0);
    const int rest = over % 256, gap = 256 / max(rest, 1);
    for (int level = 0; level < 256; ++level) {
        sum += min(bins[level], limit) + over / 256 + (level % gap == 0 && level / gap < rest);
        bins[level] = int(rintf(sum * (255.0f / area)));
    }
}

extern "C" __global__ void clahe(STEP, int grid, const int* __restrict__ tables) {
    OWN_PIXEL;
    const int2 tile = tile_size(width, height, grid);
    float3 lab = to_lab(pass.from[pixel]);
    const float across = float(x) / tile.x - 0.5f, down = float(y) / tile.y - 0.5f, left = floorf(across), top = floorf(down);
    const auto level = [&](int right, int below) {
        const int column = min(max(int(left) + right, 0), grid - 1), row = min(max(int(top) + below, 0), grid - 1);
        return float(tables[((blockIdx.z * grid + row) * grid + column) * 256 + int(lab.x)]);
    };
    lab.x = rintf(mix(mix(level(0, 0), level(1, 0), across - left), mix(level(0, 1), level(1, 1), across - left), down - top));
    pass.to[pixel] = from_lab(lab);
}
