// Fills outlines. A thread owns RUN cells of one row of one picture, and keeps them as the bits of a word: an edge
// that crosses the row flips every bit beyond it, so a polygon costs one step for each edge, not for each cell.
//
// Set at compile time:
//   SAMPLES  4 or 1: a cell is set if the object holds any of that many points round its centre
#include "outlines.cuh"

constexpr int RUN = 16;
constexpr unsigned ALL = (1u << RUN) - 1;

// Mirrors GRID in masks.py.
struct Grid {
    int width, height;  // cells
    float stride, dx[4], dy[4];
};

// Mirrors a row of `spans` in masks.py: a picture's shapes, and how many the pictures before it have.
struct Span {
    int first, count, before;
};

struct Cells {
    int column, row;
    float per_pixel, x[SAMPLES], y[SAMPLES];  // of the first cell

    __device__ __forceinline__ Cells(const Grid& grid) {
        column = (blockIdx.x * blockDim.x + threadIdx.x) * RUN, row = blockIdx.y * blockDim.y + threadIdx.y;
        per_pixel = 1.0f / grid.stride;
#pragma unroll
        for (int s = 0; s < SAMPLES; ++s)
            x[s] = fmaf(column + 0.5f, grid.stride, grid.dx[s]), y[s] = fmaf(row + 0.5f, grid.stride, grid.dy[s]);
    }

    // The cells whose sample `s` lies at or beyond `edge`.
    __device__ __forceinline__ unsigned from(float edge, int s) const {
        return ALL << int(fminf(fmaxf(ceilf((edge - x[s]) * per_pixel), 0.0f), float(RUN))) & ALL;
    }

    __device__ __forceinline__ void cross(unsigned (&odd)[SAMPLES], float3 a, float3 b) const {
#pragma unroll
        for (int s = 0; s < SAMPLES; ++s) {
            const float at_a = fmaf(-y[s], a.z, a.y), at_b = fmaf(-y[s], b.z, b.y);
            if ((at_a > 0.0f) == (at_b > 0.0f)) continue;
            const float share = __fdividef(at_a, at_a - at_b), w = fmaf(share, b.z - a.z, a.z);
            // A crossing behind the horizon lies on the other side of every visible point.
            odd[s] ^= from(__fdividef(fmaf(share, b.x - a.x, a.x), w), s) ^ (w < 0.0f ? ALL : 0u);
        }
    }

    __device__ __forceinline__ unsigned covered(const Grid& grid, const Rings& rings, const View& shape, int object) const {
        unsigned open[SAMPLES], any = 0;
#pragma unroll
        for (int s = 0; s < SAMPLES; ++s)
            any |= open[s] = y[s] >= shape.output[1] && y[s] < shape.output[3] ? from(shape.output[0], s) & ~from(shape.output[2], s) : 0u;
        if (!any) return 0;
        const View view = shape;
        const bool nested = rings.has_holes(object);
        unsigned shown[SAMPLES] = {}, inside[SAMPLES] = {};
#pragma unroll
        for (int i = 0; i < 4; ++i) cross(shown, view.mapped(view.corner(i)), view.mapped(view.corner((i + 1) % 4)));
        for (long long ring = rings.ring_starts[object]; ring < rings.ring_starts[object + 1]; ++ring) {
            const float2 *const first = rings.points + rings.point_starts[ring], *const stop = rings.points + rings.point_starts[ring + 1];
            unsigned odd[SAMPLES] = {};
            float3 a = view.mapped(stop[-1]);
            for (const float2* point = first; point != stop; ++point) {
                const float3 b = view.mapped(__ldg(point));
                cross(odd, a, b);
                a = b;
            }
#pragma unroll
            for (int s = 0; s < SAMPLES; ++s) inside[s] = nested ? inside[s] ^ odd[s] : inside[s] | odd[s];
        }
        any = 0;
#pragma unroll
        for (int s = 0; s < SAMPLES; ++s) any |= open[s] & shown[s] & inside[s];
        return any & ALL >> max(column + RUN - grid.width, 0);
    }

    __device__ __forceinline__ bool outside(const Grid& grid) const { return column >= grid.width || row >= grid.height; }

    template <typename T> __device__ __forceinline__ T* in(T* planes, int plane, const Grid& grid) const {
        return planes + ((long long)plane * grid.height + row) * grid.width + column;
    }
};

#define SHAPES Rings rings, const View* __restrict__ views, const int* __restrict__ objects, const Span* __restrict__ spans, Grid grid

// `areas` is zeroed, and has a place for each shape.
extern "C" __global__ void count_cells(SHAPES, int* areas) {
    const Cells cells(grid);
    const Span span = spans[blockIdx.z];
    if (cells.outside(grid)) return;
    for (int shape = span.first; shape < span.first + span.count; ++shape)
        if (const unsigned bits = cells.covered(grid, rings, views[shape], objects[shape])) atomicAdd(areas + shape, __popc(bits));
}

// One map for each picture: i + 1 for its shape i, the smallest on top.
extern "C" __global__ void __launch_bounds__(64, 1) draw_maps(SHAPES, const int* __restrict__ areas, int* __restrict__ maps) {
    const Cells cells(grid);
    const Span span = spans[blockIdx.z];
    if (cells.outside(grid)) return;
    int owner[RUN] = {}, least[RUN] = {};
    for (int i = 0; i < span.count; ++i) {
        const unsigned bits = cells.covered(grid, rings, views[span.first + i], objects[span.first + i]);
        if (!bits) continue;
        const int area = areas[span.first + i];
#pragma unroll
        for (int c = 0; c < RUN; ++c)
            if (bits >> c & 1 && (!owner[c] || area < least[c])) owner[c] = i + 1, least[c] = area;
    }
    int* const out = cells.in(maps, blockIdx.z, grid);
#pragma unroll
    for (int c = 0; c < RUN; ++c)
        if (cells.column + c < grid.width) out[c] = owner[c];
}

// Ones on zeroed planes: a plane for each shape if `apart`, or else for each picture.
extern "C" __global__ void draw_planes(SHAPES, int apart, unsigned char* __restrict__ planes) {
    const Cells cells(grid);
    const Span span = spans[blockIdx.z];
    if (cells.outside(grid)) return;
    for (int i = 0; i < span.count; ++i) {
        unsigned char* const out = cells.in(planes, apart ? span.before + i : int(blockIdx.z), grid);
        for (unsigned bits = cells.covered(grid, rings, views[span.first + i], objects[span.first + i]); bits; bits &= bits - 1)
            out[__ffs(bits) - 1] = 1;
    }
}
