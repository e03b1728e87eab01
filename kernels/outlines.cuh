// The records of gpumosaic/labels/outlines.py. Rectangles are x0, y0, x1, y1.

struct Rings {
    const long long *ring_starts, *point_starts;
    const bool* holes;
    const float2* points;

    // Where holes are, rings nest, and even-odd over all of them fills the object. Otherwise parts may overlap.
    __device__ bool has_holes(long long object) const {
        for (long long ring = ring_starts[object]; ring < ring_starts[object + 1]; ++ring)
            if (holes[ring]) return true;
        return false;
    }
};

struct View {
    float matrix[9], source[4], output[4];

    // In homogeneous output pixels.
    __device__ __forceinline__ float3 mapped(float2 point) const {
        const auto row = [&](int i) { return fmaf(matrix[i], point.x, fmaf(matrix[i + 1], point.y, matrix[i + 2])); };
        return make_float3(row(0), row(3), row(6));
    }

    // Round the part of the source that the tile shows.
    __device__ __forceinline__ float2 corner(int i) const {
        return make_float2(i == 1 || i == 2 ? source[2] : source[0], i >= 2 ? source[3] : source[1]);
    }
};
static_assert(sizeof(View) == 68, "View must match VIEW_FLOATS");
