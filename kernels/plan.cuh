// The records of gpumosaic/plan/records.py, and the form of a decoded image in the pool.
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

// The pixels follow, row by row, as 0x00BBGGRR words, so that one load fetches a whole tap. They lie in a frame of the
// image's mean colour, one pixel wide above and to the left and two below and to the right, so no tap needs a check.
struct __align__(16) Source {
    int width, height, padding[2];
};
static_assert(sizeof(Source) == 16, "Source must match SOURCE_HEADER_BYTES");
constexpr int FRAME = 3;

// x and y run from -1.
__device__ __forceinline__ unsigned* pixel_at(const Source* source, int width, int x, int y) {
    return (unsigned*)(source + 1) + ((y + 1) * (width + FRAME) + x + 1);
}

struct __align__(16) Tile {
    float4 rect, to_source, clamp;
    float3 colour;
    float noise;
    float4 box_clip, blur_frame;
    int blur, source;
    const Source* address;
};
static_assert(sizeof(Tile) == 112, "Tile must match TILE");

struct __align__(16) Tone {
    float brightness, contrast, saturation, late_contrast;
    int channels[3], padding;
};
static_assert(sizeof(Tone) == 32, "Tone must match TONE");
