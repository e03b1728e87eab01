// Measures what is visible of each object's outline: one thread for each object.
//
// The visible region is convex in the source: the tile's rectangle, cut by the four sides of the output's. The extent
// is that of the edges' visible pieces and of the region's corners that lie in the object. Clipping the outline side
// after side would leave lines of no width along the border, and stretch the box.
#include "outlines.cuh"

constexpr int SIDES = 8;

struct Region {
    float3 sides[SIDES];

    __device__ __forceinline__ Region(const View& view) {
        const float* const m = view.matrix;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float sign = i < 2 ? 1.0f : -1.0f, edge = view.output[i];
            const int row = i % 2 * 3;
            sides[i] = make_float3(i % 2 ? 0.0f : sign, i % 2 ? sign : 0.0f, -sign * view.source[i]);
            sides[4 + i] = make_float3(sign * (m[row] - edge * m[6]), sign * (m[row + 1] - edge * m[7]), sign * (m[row + 2] - edge * m[8]));
        }
    }

    // Negative outside.
    __device__ __forceinline__ float depth(int side, float2 point) const {
        return fmaf(sides[side].x, point.x, fmaf(sides[side].y, point.y, sides[side].z));
    }
};

__device__ __forceinline__ float2 between(float2 a, float2 b, float share) {
    return make_float2(fmaf(share, b.x - a.x, a.x), fmaf(share, b.y - a.y, a.y));
}

__device__ __forceinline__ float2 in_output(const View& view, float2 point) {
    const float3 mapped = view.mapped(point);
    return make_float2(mapped.x / fmaxf(mapped.z, 1e-6f), mapped.y / fmaxf(mapped.z, 1e-6f));
}

// Of output points, along `axis` and across it.
struct Extent {
    float2 axis, low = {3e38f, 3e38f}, high = {-3e38f, -3e38f};

    __device__ __forceinline__ void add(float2 point) {
        const float along = fmaf(point.x, axis.x, point.y * axis.y), across = fmaf(point.y, axis.x, -point.x * axis.y);
        low = make_float2(fminf(low.x, along), fminf(low.y, across));
        high = make_float2(fmaxf(high.x, along), fmaxf(high.y, across));
    }
};

__device__ bool holds(const Rings& rings, long long object, float2 point) {
    int depth = 0;
    for (long long ring = rings.ring_starts[object]; ring < rings.ring_starts[object + 1]; ++ring) {
        const long long first = rings.point_starts[ring], stop = rings.point_starts[ring + 1];
        bool odd = false;
        float2 a = rings.points[stop - 1];
        for (long long at = first; at < stop; ++at) {
            const float2 b = rings.points[at];
            odd ^= (a.y > point.y) != (b.y > point.y) && between(a, b, (point.y - a.y) / (b.y - a.y)).x < point.x;
            a = b;
        }
        depth += odd ? (rings.holes[ring] ? -1 : 1) : 0;
    }
    return depth > 0;
}

// Returns whether any edge is hidden, wholly or in part.
__device__ __forceinline__ bool add_edges(Extent& extent, const Rings& rings, long long object, const View& view, const Region& region) {
    bool cut = false;
    for (long long ring = rings.ring_starts[object]; ring < rings.ring_starts[object + 1]; ++ring) {
        const long long first = rings.point_starts[ring], stop = rings.point_starts[ring + 1];
        float2 a = rings.points[stop - 1];
        for (long long at = first; at < stop; ++at) {
            const float2 b = rings.points[at];
            float from = 0.0f, to = 1.0f;
#pragma unroll
            for (int side = 0; side < SIDES; ++side) {
                const float at_a = region.depth(side, a), at_b = region.depth(side, b);
                if (at_a < 0.0f && at_b < 0.0f) to = -1.0f;
                else if (at_a < 0.0f) from = fmaxf(from, at_a / (at_a - at_b));
                else if (at_b < 0.0f) to = fminf(to, at_a / (at_a - at_b));
            }
            cut |= from > 0.0f || to < 1.0f;
            if (from < to) extent.add(in_output(view, between(a, b, from))), extent.add(in_output(view, between(a, b, to)));
            a = b;
        }
    }
    return cut;
}

__device__ __forceinline__ void add_corners(Extent& extent, const Rings& rings, long long object, const View& view, const Region& region) {
    constexpr int ROOM = 2 * SIDES;  // 8 corners at most, but rounding may add some
    float2 corners[ROOM], kept[ROOM];
    int count = 4;
    for (int i = 0; i < count; ++i) corners[i] = view.corner(i);
#pragma unroll
    for (int side = 4; side < SIDES; ++side) {
        int made = 0;
        for (int i = 0; i < count && made + 2 <= ROOM; ++i) {
            const float2 a = corners[i], b = corners[i + 1 < count ? i + 1 : 0];
            const float at_a = region.depth(side, a), at_b = region.depth(side, b);
            if (at_a >= 0.0f) kept[made++] = a;
            if ((at_a >= 0.0f) != (at_b >= 0.0f)) kept[made++] = between(a, b, at_a / (at_a - at_b));
        }
        count = made;
        for (int i = 0; i < count; ++i) corners[i] = kept[i];
    }
    for (int i = 0; i < count; ++i)
        if (holds(rings, object, corners[i])) extent.add(in_output(view, corners[i]));
}

// The least rectangle round four points has a side along the line through two of them.
__device__ __forceinline__ float2 least_axis(const float2* corners, const View& view) {
    float2 best = {1.0f, 0.0f};
    float least = 3e38f;
    for (int i = 0; i < 3; ++i)
        for (int j = i + 1; j < 4; ++j) {
            const float2 a = in_output(view, corners[i]), b = in_output(view, corners[j]);
            const float length = hypotf(b.x - a.x, b.y - a.y);
            if (!(length > 0.0f)) continue;
            Extent extent = {{(b.x - a.x) / length, (b.y - a.y) / length}};
            for (int k = 0; k < 4; ++k) extent.add(in_output(view, corners[k]));
            const float area = (extent.high.x - extent.low.x) * (extent.high.y - extent.low.y);
            if (area < least * 0.9999f) least = area, best = extent.axis;  // so that rounding decides no tie
        }
    return best;
}

// `out` is zeroed, 4 x count, or 5 x count where `oriented`.
extern "C" __global__ void __launch_bounds__(64, 1)
fit_outlines(Rings rings, const View* __restrict__ views, const long long* __restrict__ view_of, const long long* __restrict__ objects,
             const bool* __restrict__ wanted, float* __restrict__ out, long long count, int oriented) {
    const long long item = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (item >= count || !wanted[item]) return;
    const View view = views[view_of[item]];
    const Region region(view);
    const long long object = objects[item];
    Extent extent = {{1.0f, 0.0f}};
    if (oriented) extent.axis = least_axis(rings.points + rings.point_starts[rings.ring_starts[object]], view);
    if (add_edges(extent, rings, object, view, region)) add_corners(extent, rings, object, view, region);
    const float2 low = extent.low, high = extent.high, axis = extent.axis;
    if (low.x > high.x) return;
    out += item;
    if (oriented) {
        const float along = (low.x + high.x) / 2.0f, across = (low.y + high.y) / 2.0f;
        out[0] = along * axis.x - across * axis.y, out[count] = along * axis.y + across * axis.x;
        out[2 * count] = high.x - low.x, out[3 * count] = high.y - low.y, out[4 * count] = atan2f(axis.y, axis.x);
        return;
    }
    const float box[4] = {low.x, low.y, high.x, high.y};
#pragma unroll
    for (int i = 0; i < 4; ++i) out[i * count] = fminf(fmaxf(box[i], view.output[i % 2]), view.output[2 + i % 2]);
}
