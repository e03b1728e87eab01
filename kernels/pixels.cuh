// Arithmetic on single pixels, whose channels are floats in 0..255.

// Conversions between integers and floats run at an eighth of the rate of additions, so both directions go through
// the bits of 2^23 + n, whose mantissa is n.
constexpr float BIAS = 8388608.0f;
constexpr unsigned BIAS_BITS = 0x4B000000u;

__device__ __forceinline__ float biased(unsigned word, int channel) {
    return __uint_as_float(__byte_perm(word, BIAS_BITS, 0x7440 + channel));
}

__device__ __forceinline__ float3 unpack(unsigned word) {
    return make_float3(biased(word, 0) - BIAS, biased(word, 1) - BIAS, biased(word, 2) - BIAS);
}

// The nearest whole level is in the low byte.
__device__ __forceinline__ unsigned rounded(float level) { return __float_as_uint(level + BIAS); }

__device__ __forceinline__ unsigned pack(float a, float b, float c, float d) {
    return __byte_perm(__byte_perm(rounded(a), rounded(b), 0x40), __byte_perm(rounded(c), rounded(d), 0x40), 0x5410);
}

__device__ __forceinline__ unsigned pack(float3 rgb) { return pack(rgb.x, rgb.y, rgb.z, 0.0f); }

__device__ __forceinline__ float mix(float a, float b, float share) { return fmaf(share, b - a, a); }

// `words` are the taps at top left, top right, bottom left, bottom right. The bias cancels in the differences.
__device__ __forceinline__ float bilinear(const unsigned (&words)[4], int channel, float across, float down) {
    const float a = biased(words[0], channel), b = biased(words[1], channel);
    const float c = biased(words[2], channel), d = biased(words[3], channel);
    return mix(fmaf(across, b - a, a - BIAS), fmaf(across, d - c, c - BIAS), down);
}

// One tile's view of its source, held in registers.
struct Sampler {
    const unsigned* pixels;
    unsigned width, height, mean;
    float4 map, limits;  // in coordinates that put pixel centres on whole numbers

    __device__ __forceinline__ Sampler(const Tile& tile) {
        const Source source = *tile.address;
        const float4 to_source = tile.to_source, clamp = tile.clamp;
        pixels = pixels_of(tile.address);
        width = source.width, height = source.height, mean = source.mean;
        map = make_float4(to_source.x, to_source.y, to_source.z - 0.5f, to_source.w - 0.5f);
        limits = make_float4(clamp.x, clamp.y, clamp.z - 1.0f, clamp.w - 1.0f);
    }

    // Safe for any point of the layer, even NaN: taps outside the source are never loaded.
    __device__ __forceinline__ float3 operator()(float2 point) const {
        const float x = fminf(fmaxf(fmaf(point.x, map.x, map.z), limits.x), limits.z);
        const float y = fminf(fmaxf(fmaf(point.y, map.y, map.w), limits.y), limits.w);
        const int column = __float2int_rd(x), row = __float2int_rd(y);
        const float across = x - float(column), down = y - float(row);
        // As unsigned numbers, -1 is outside too.
        const bool left = unsigned(column) < width, right = unsigned(column + 1) < width;
        const bool upper = unsigned(row) < height, lower = unsigned(row + 1) < height;
        const unsigned* const above = pixels + int(unsigned(row) * width + unsigned(column));
        const unsigned* const below = above + width;
        const unsigned words[4] = {
            upper && left ? __ldg(above) : mean,
            upper && right ? __ldg(above + 1) : mean,
            lower && left ? __ldg(below) : mean,
            lower && right ? __ldg(below + 1) : mean,
        };
        return make_float3(bilinear(words, 0, across, down), bilinear(words, 1, across, down),
                           bilinear(words, 2, across, down));
    }
};

__device__ __forceinline__ bool changes(float3 colour) { return colour.x != 0.0f || colour.y != 1.0f || colour.z != 1.0f; }

// One approximate instruction, for a positive number.
__device__ __forceinline__ float reciprocal(float value) { return __fdividef(1.0f, value); }

// Turn the hue by colour.x of the circle; scale saturation and value by colour.y and colour.z.
__device__ __forceinline__ float3 recoloured(float3 rgb, float3 colour) {
    constexpr float TINY = 1e-6f;
    const float top = fmaxf(rgb.x, fmaxf(rgb.y, rgb.z)), range = top - fminf(rgb.x, fminf(rgb.y, rgb.z));
    const bool red = top == rgb.x, green = top == rgb.y;
    const float rise = red ? rgb.y - rgb.z : green ? rgb.z - rgb.x : rgb.x - rgb.y;
    const float turn = 6.0f * (colour.x - floorf(colour.x));
    float hue = fmaf(rise, reciprocal(fmaxf(range, TINY)), turn + (red ? 0.0f : green ? 2.0f : 4.0f));
    hue -= hue >= 6.0f ? 6.0f : 0.0f;  // in sixths of the circle
    hue += hue < 0.0f ? 6.0f : 0.0f;
    const float value = fminf(top * colour.z, 255.0f);
    const float chroma = value * __saturatef(range * colour.y * reciprocal(fmaxf(top, TINY)));
    // A channel is full within one sixth of its primary, and falls to the minimum over the next.
    return make_float3(fmaf(-chroma, __saturatef(2.0f - fabsf(hue - 3.0f)), value),
                       fmaf(-chroma, __saturatef(fabsf(hue - 2.0f) - 1.0f), value),
                       fmaf(-chroma, __saturatef(fabsf(hue - 4.0f) - 1.0f), value));
}

// See gpumosaic/noise.py.
__device__ __forceinline__ float3 noisy(float3 rgb, float deviation, unsigned pixel, unsigned seed, const float* table) {
    unsigned bits = (pixel * 0x9E3779B9u) ^ seed;
    bits = (bits ^ (bits >> 16)) * 0x7FEB352Du;
    bits = (bits ^ (bits >> 15)) * 0x846CA68Bu;
    bits ^= bits >> 16;
    const auto shifted = [&](float level, int channel) {
        return fminf(fmaxf(fmaf(__ldg(table + (bits >> (10 * channel) & 1023)), deviation, level), 0.0f), 255.0f);
    };
    return make_float3(shifted(rgb.x, 0), shifted(rgb.y, 1), shifted(rgb.z, 2));
}
