// Turns the visible part of each tile that drew a blur into a finished source, which render.cu then shows one to one.
//
// Four passes, each one launch for the whole batch with one thread for each pixel: draw the tile sharp with a margin,
// blur across, blur down, put back the boxes that stay sharp. Per pixel and pass: 4 B stored, and for the two middle
// ones a 4-byte load for each weight, nearly all from L1.
#include "plan.cuh"
#include "pixels.cuh"

// Mirrors BLUR in blur.py.
struct __align__(16) Blur {
    Tile tile;
    int x, y, width, height;  // the visible part, in the layer
    unsigned* sharp;          // (height + 2 reach) x (width + 2 reach)
    unsigned* smeared;        // (height + 2 reach) x width
    Source* result;           // height x width; its frame stays unwritten, since taps there have no weight
    int reach, first_weight;
};
static_assert(sizeof(Blur) == 160, "Blur must match BLUR");

// A row of `spared` in blur.py. The rectangle is within the visible part, and counts from its corner.
struct Spared {
    int blur, x0, y0, x1, y1;
};
static_assert(sizeof(Spared) == 20, "Spared must be five int32");

__device__ __forceinline__ int2 own_pixel() {
    return make_int2(blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y);
}

// The centre of pixel `at`, mirrored into start..stop.
__device__ __forceinline__ float mirrored(int at, float start, float stop) { return reflected(at, int(start), int(stop) - 1) + 0.5f; }

__device__ __forceinline__ unsigned convolved(const unsigned* words, int stride, const float* weights, int reach) {
    float3 sum = {};
    for (int k = 0; k <= 2 * reach; ++k) {
        const float3 rgb = unpack(__ldg(words + k * stride));
        const float weight = __ldg(weights + k);
        sum = make_float3(fmaf(weight, rgb.x, sum.x), fmaf(weight, rgb.y, sum.y), fmaf(weight, rgb.z, sum.z));
    }
    return pack(sum);
}

extern "C" __global__ void draw_sharp(const Blur* __restrict__ blurs) {
    const Blur& blur = blurs[blockIdx.z];
    const int2 at = own_pixel();
    const int reach = blur.reach, width = blur.width + 2 * reach;
    if (at.x >= width || at.y >= blur.height + 2 * reach) return;
    const float4 frame = blur.tile.blur_frame;
    const float2 point = {mirrored(blur.x - reach + at.x, frame.x, frame.z), mirrored(blur.y - reach + at.y, frame.y, frame.w)};
    const float3 rgb = Sampler(blur.tile)(point).blended(), colour = blur.tile.colour;
    blur.sharp[at.y * width + at.x] = pack(changes(colour) ? recoloured(rgb, colour) : rgb);
}

extern "C" __global__ void blur_across(const Blur* __restrict__ blurs, const float* __restrict__ weights) {
    const Blur& blur = blurs[blockIdx.z];
    const int2 at = own_pixel();
    if (at.x >= blur.width || at.y >= blur.height + 2 * blur.reach) return;
    const unsigned* const first = blur.sharp + at.y * (blur.width + 2 * blur.reach) + at.x;
    blur.smeared[at.y * blur.width + at.x] = convolved(first, 1, weights + blur.first_weight, blur.reach);
}

extern "C" __global__ void blur_down(const Blur* __restrict__ blurs, const float* __restrict__ weights) {
    const Blur& blur = blurs[blockIdx.z];
    const int2 at = own_pixel();
    if (at.x >= blur.width || at.y >= blur.height) return;
    const int width = blur.width, pixel = at.y * width + at.x;
    *pixel_at(blur.result, width, at.x, at.y) = convolved(blur.smeared + pixel, width, weights + blur.first_weight, blur.reach);
    if (pixel == 0) *blur.result = {width, blur.height, {}};
}

// blockIdx.x picks the box. Where boxes overlap, both write the same value.
extern "C" __global__ void spare_boxes(const Blur* __restrict__ blurs, const Spared* __restrict__ boxes) {
    const Spared box = boxes[blockIdx.x];
    const Blur& blur = blurs[box.blur];
    const int reach = blur.reach, width = blur.width;
    for (int y = box.y0 + own_pixel().y; y < box.y1; y += gridDim.y * blockDim.y)
        for (int x = box.x0 + threadIdx.x; x < box.x1; x += blockDim.x)
            *pixel_at(blur.result, width, x, y) = blur.sharp[(y + reach) * (width + 2 * reach) + x + reach];
}
