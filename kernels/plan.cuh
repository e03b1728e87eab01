// The records of gpumosaic/plan.py, and the form of a decoded image in the pool.
// Rectangles are x0, y0, x1, y1 in .x, .y, .z, .w; pixel i has its centre at i + 0.5.

struct __align__(16) Image {
    float3 colour;
    unsigned seed;
    int width, height, bgr, padding;
};
static_assert(sizeof(Image) == 32, "Image must match IMAGE");

struct __align__(16) Layer {
    float to_layer[9];
    float weight, fill, min_area;
    float4 rect;
};
static_assert(sizeof(Layer) == 64, "Layer must match LAYER");

// The pixels follow, row by row, as 0x00BBGGRR words: one load fetches a whole tap.
struct __align__(16) Source {
    int width, height;
    unsigned mean, padding;
};
static_assert(sizeof(Source) == 16, "Source must match SOURCE_HEADER_BYTES");

__device__ __forceinline__ unsigned* pixels_of(const Source* source) { return (unsigned*)(source + 1); }

struct __align__(16) Tile {
    float4 rect, to_source, clamp;
    float3 colour;
    float noise;
    float4 box_clip, blur_frame;
    int blur, source;
    const Source* address;
};
static_assert(sizeof(Tile) == 112, "Tile must match TILE");
